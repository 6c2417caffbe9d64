"""Stores the composer's unsent text."""

from parlour.chats.records import Draft
from parlour.chats.repository import ChatRepository


class DraftStore:
    """A stack of drafts for each chat, so that an edit or a rejected message never overwrites what was typed.

    The composer shows the top draft. A change is held in memory even if it cannot be saved.
    """

    def __init__(self, repository: ChatRepository) -> None:
        self._repository = repository
        self._stacks: dict[str, list[Draft]] = {}
        self._unsaved: set[str] = set()

    def get_top(self, chat_id: str) -> Draft:
        """Return the draft that the composer shows for a chat."""
        return self._get_stack(chat_id)[-1]

    def replace_top(self, chat_id: str, draft: Draft) -> None:
        """Replace the top draft."""
        if draft != self.get_top(chat_id):
            self._get_stack(chat_id)[-1] = draft
            self._unsaved.add(chat_id)

    def push(self, chat_id: str, draft: Draft) -> None:
        """Put `draft` on top, keeping the previous one unless it is empty."""
        if not self.get_top(chat_id).is_empty:
            self._get_stack(chat_id).append(Draft())
        self.replace_top(chat_id, draft)

    def pop(self, chat_id: str) -> None:
        """Remove the top draft, which was sent or discarded."""
        self._stacks[chat_id] = self._get_stack(chat_id)[:-1] or [Draft()]
        self._unsaved.add(chat_id)

    def move(self, source: str, target: str) -> None:
        """Put one chat's drafts on top of another's."""
        kept = [draft for draft in self._get_stack(target) if not draft.is_empty]
        self._stacks[target], self._stacks[source] = kept + self._get_stack(source), [Draft()]
        self._unsaved |= {source, target}

    def save(self) -> None:
        """Write what has changed."""
        for chat_id in list(self._unsaved):
            stack = [draft for draft in self._stacks[chat_id] if not draft.is_empty]
            self._repository.get_store(chat_id).set_drafts(chat_id, stack)
            self._unsaved.remove(chat_id)

    def evict_chat(self, chat_id: str) -> None:
        """Drop the drafts of an erased chat from memory."""
        self._stacks.pop(chat_id, None)
        self._unsaved.discard(chat_id)

    def _get_stack(self, chat_id: str) -> list[Draft]:
        if chat_id not in self._stacks:
            self._stacks[chat_id] = self._repository.get_store(chat_id).list_drafts(chat_id) or [Draft()]
        return self._stacks[chat_id]
