"""The models that a request can name. A name is only ever looked up here, never opened as a path or downloaded."""

import asyncio
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from parlour.library.listing import list_models
from parlour.library.local.model_info import LocalModel, describe_model
from parlour.server.errors import ApiError
from parlour_engine.loader.model_info import ModelTask

_LISTING_TTL_SECONDS = 1.0


class ServedModels:
    """The library is searched again when a list is asked for, or a name is not known."""

    def __init__(self, first: Path | None, keeps_first: bool) -> None:
        self._purposes = [ModelTask.EMBEDDING] if keeps_first else [ModelTask.EMBEDDING, ModelTask.CHAT]
        self._first = describe_model(first) if first else None
        self._models = {self._first.name: self._first} if self._first else {}
        self._refreshed_at = -_LISTING_TTL_SECONDS
        self._lock = asyncio.Lock()

    async def list_entries(self) -> list[dict[str, Any]]:
        """Each model as /v1/models lists it."""
        await self._refresh()
        return [_build_entry(name, model) for name, model in self._models.items()]

    async def get_entry(self, name: str) -> dict[str, Any]:
        """One model as /v1/models lists it."""
        return _build_entry(name, await self._get_by_name(name))

    async def find_model(self, name: str, purpose: ModelTask) -> tuple[str, Path]:
        """Return the name and the path of a model that supports `purpose`. A chat model can also embed."""
        if not name:
            if self._first is None:
                raise ApiError(400, "The request names no model. GET /v1/models lists them.", param="model")
            name = self._first.name
        model = await self._get_by_name(name)
        if model.purpose not in (purpose, ModelTask.CHAT):
            message = f"{name} is for {model.purpose}, not {purpose}. GET /v1/models gives each model's purpose."
            raise ApiError(400, message, "model_not_supported", "model")
        return name, model.path

    async def _get_by_name(self, name: str) -> LocalModel:
        if name not in self._models or not self._models[name].path.exists():
            await self._refresh()
        if name not in self._models:
            message = f"There is no model named {name!r} in the library. GET /v1/models lists them."
            raise ApiError(404, message, "model_not_found", "model")
        return self._models[name]

    async def _refresh(self) -> None:
        async with self._lock:
            if time.monotonic() - self._refreshed_at >= _LISTING_TTL_SECONDS:
                self._models = await asyncio.to_thread(self._index_by_name)
                self._refreshed_at = time.monotonic()

    def _index_by_name(self) -> dict[str, LocalModel]:
        first = [self._first] if self._first else []
        by_file = {model.path.resolve(): model for model in first}
        for model in list_models():
            if model.problem is None and model.purpose in self._purposes:
                by_file.setdefault(model.path.resolve(), model)
        named: dict[str, LocalModel] = {}
        for model in by_file.values():
            names = (f"{model.name} ({number})" if number > 1 else model.name for number in count(1))
            named[next(name for name in names if name not in named)] = model
        return named


def _build_entry(name: str, model: LocalModel) -> dict[str, Any]:
    created = 0
    with suppress(OSError):
        created = int(model.path.stat().st_mtime)
    return {"id": name, "object": "model", "created": created, "owned_by": "parlour", "purpose": str(model.purpose)}
