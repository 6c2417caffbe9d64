"""The records of a server and of its models."""

import re
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from parlour.providers.remote.addresses import get_display_host

_REFERENCE = re.compile(r"(https?://[\w.:\[\]%-]+/[^#\s]*)#(.+)", re.DOTALL)


class RemoteModelInfo(Struct, frozen=True):
    """A model as its server lists it, in the server's own field names."""

    id: str
    owned_by: str | None = None
    """Most servers put their own name here."""
    max_model_len: Annotated[int, Meta(lt=2**62)] | None = None
    purpose: str | None = None


class RemoteServer(Struct, frozen=True):
    """A server that the user has added, with the chat models that it last listed."""

    address: str
    has_key: bool = False
    models: tuple[RemoteModelInfo, ...] = ()


@dataclass(frozen=True)
class RemoteModel:
    """A model on a server. A chat keeps `str` of it where it would keep a file's path."""

    address: str
    id: str

    @classmethod
    def parse(cls, text: str | None) -> RemoteModel | None:
        """None for a path."""
        match = _REFERENCE.fullmatch(text or "")
        return cls(match[1], match[2]) if match else None

    def __str__(self) -> str:
        return f"{self.address}#{self.id}"

    @property
    def name(self) -> str:
        """Some servers name a model by its file's whole path."""
        return re.split(r"[/\\]", self.id)[-1].removesuffix(".gguf") if self.id.endswith(".gguf") else self.id

    @property
    def title(self) -> str:
        """The name and the host."""
        return f"{self.name} on {get_display_host(self.address)}"
