"""The stored records of a chat. Their field names are the database's columns and the JSON export's keys."""

import re
from enum import StrEnum

from msgspec import Struct

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
MAX_TITLE_CHARACTERS = 48


def replace_lone_surrogates(text: str) -> str:
    """Replace each lone surrogate, such as a non-UTF-8 byte of a file name, with U+FFFD, which can be stored."""
    return text if text.isascii() else _LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


class Role(StrEnum):
    """Who wrote a message."""

    USER = "user"
    ASSISTANT = "assistant"


class Status(StrEnum):
    """How a message ended. A reply is stored as INTERRUPTED until it ends, so a crash needs no repair."""

    COMPLETE = "complete"
    EDITED = "edited"
    STOPPED = "stopped"
    LENGTH_LIMIT = "out_of_room"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class RecoveryAction(StrEnum):
    """The action that is offered with an error."""

    LOAD_OPTIONS = "load_options"
    CHOOSE_MODEL = "choose_model"
    SERVERS = "servers"
    RETRY = "retry"


class Chat(Struct, frozen=True):
    """A chat. Its id also names its pages in the KV cache."""

    id: str
    title: str
    title_is_final: bool
    updated_at: float
    is_pinned: bool = False


class SamplingOptions(Struct, frozen=True, omit_defaults=True):
    """Fields of the engine's `Sampling`. None keeps the model's default."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None


class ChatOptions(Struct, frozen=True, omit_defaults=True):
    """How a chat's replies are generated. None is the model's default."""

    system_prompt: str = ""
    sampling: SamplingOptions = SamplingOptions()
    max_tokens: int | None = None
    thinking: bool | None = None
    model: str | None = None
    """The path of the chat's model, or `str` of a `RemoteModel`. None takes the one that is loaded."""
    collections: tuple[str, ...] = ()
    """The directories that are searched for each new message."""


class Preset(Struct, frozen=True):
    """Options under a name. New chats start with the default one."""

    name: str
    options: ChatOptions
    is_default: bool = False


class GenerationMetrics(Struct, frozen=True):
    """The speed and the cache reuse of a reply."""

    tokens_per_second: float
    first_token_seconds: float
    reused_tokens: int


class Attachment(Struct, frozen=True):
    """A file attached to a message. Its chat stores the text under `key`, once for all versions of the message."""

    key: str
    path: str


class AttachmentSection(Struct, frozen=True, omit_defaults=True):
    """A page, a sheet, or all of a file that has neither."""

    text: str
    page: int | None = None
    heading: str = ""


class AttachmentText(Struct, frozen=True, omit_defaults=True):
    """The text of an attachment. `notice` says what could not be read."""

    sections: tuple[AttachmentSection, ...]
    notice: str = ""


class RetrievedChunk(Struct, frozen=True, omit_defaults=True):
    """A chunk in the model's prompt. Its citation number is its index in the list, plus 1."""

    text: str
    path: str
    page: int | None = None


class RetrievalContext(Struct, frozen=True, omit_defaults=True):
    """The attachments and the retrieved chunks of a user's message."""

    attachments: tuple[Attachment, ...] = ()
    sources: tuple[RetrievedChunk, ...] | None = None
    """None until retrieval has run. They never change afterwards, so the message's prompt stays in the KV cache."""
    searched_keys: tuple[str, ...] = ()
    """The attachments that were too long to include in full."""
    notices: tuple[str, ...] = ()


class Message(Struct, frozen=True, omit_defaults=True):
    """A node of a chat's tree. Messages with the same parent are alternatives to each other."""

    id: int
    chat_id: str
    parent_id: int | None
    role: Role
    text: str
    status: Status
    created_at: float = 0.0
    model: str | None = None
    error: str | None = None
    dropped_messages: int | None = None
    """How many of the oldest messages were left out of the prompt; None if the request never started."""
    reasoning: str = ""
    reasoning_seconds: float = 0.0
    context_used: int | None = None
    """Tokens in the context at the end of this reply, out of `context_length`."""
    context_length: int | None = None
    remedy: RecoveryAction | None = None
    material: RetrievalContext | None = None
    cost: GenerationMetrics | None = None

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        """The files attached to it."""
        return self.material.attachments if self.material else ()

    @property
    def can_continue(self) -> bool:
        """Whether it is a reply with text to continue."""
        return self.role is Role.ASSISTANT and bool(self.text)

    @property
    def chunks(self) -> tuple[RetrievedChunk, ...]:
        """The chunks that precede its text in the prompt."""
        return (self.material and self.material.sources) or ()


class Turn(Struct, frozen=True):
    """A message on a chat's selected branch, with the ids of its siblings and itself, oldest first."""

    message: Message
    sibling_ids: tuple[int, ...]

    @property
    def sibling_index(self) -> int:
        """The index of the message in `sibling_ids`."""
        return self.sibling_ids.index(self.message.id)


class Draft(Struct, frozen=True):
    """The composer's text and attachments, and the message that is being edited, if any."""

    text: str = ""
    editing: Message | None = None
    attachments: tuple[Attachment, ...] = ()

    @property
    def is_empty(self) -> bool:
        """Whether it has neither text nor attachments."""
        return not (self.text or self.attachments)


class ChatTree(Struct, frozen=True):
    """A whole chat."""

    chat: Chat
    options: ChatOptions
    messages: list[Message]
    """Every branch. A parent comes before its children, and an older sibling before a younger."""
    chosen_ids: list[int]
    """Among siblings, the one shown is the last in this list."""
    files: dict[str, AttachmentText] = {}
    """The text of the attachments, by key."""


def make_provisional_title(text: str) -> str:
    """Return the start of `text` on one line, truncated at a word boundary if there is one."""
    line = " ".join(text.split())
    if len(line) <= MAX_TITLE_CHARACTERS:
        return line
    return line[:MAX_TITLE_CHARACTERS].rsplit(" ", 1)[0] + "…"
