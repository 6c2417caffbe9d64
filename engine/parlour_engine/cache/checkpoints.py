"""The slots of a recurrent model's recurrent state. Each is written once, so a checkpoint costs no copy."""

import itertools
from concurrent.futures import Future
from dataclasses import dataclass, field


@dataclass(eq=False)
class Slot:
    """It is a checkpoint if it has `tokens`, which are all those that led to its state."""

    index: int
    ref_count: int = 1
    tokens: list[int] = field(default_factory=list)
    scope: str = ""
    owners: set[str | None] = field(default_factory=set)
    last_used: int = 0
    reader: Future[None] | None = None
    """A background job that reads the slot's memory."""


class Checkpoints:
    """Hands out slots. Checkpoints that no branch uses stay findable until their room is needed."""

    def __init__(self, capacity: int) -> None:
        self._free = list(reversed(range(capacity)))
        self._written: set[int] = set()  # the slots that were ever handed out
        self._kept: list[Slot] = []
        self._clock = itertools.count(1)

    def allocate(self) -> Slot | None:
        """A slot with one user, or None if all are in use."""
        if not self._free:
            unused = [slot for slot in self._kept if not slot.ref_count]
            if not unused:
                return None
            self._drop(min(unused, key=lambda slot: slot.last_used))
        self._written.add(self._free[-1])
        return Slot(self._free.pop())

    def release(self, slot: Slot) -> None:
        """One user is done with it."""
        slot.ref_count -= 1
        self._reclaim(slot)

    def keep(self, slot: Slot, tokens: list[int], owner: str | None, scope: str) -> Slot:
        """Make a slot the checkpoint for `tokens`, unless they have one. Returns whichever it is."""
        kept = next((other for other in self._kept if (other.tokens, other.scope) == (tokens, scope)), slot)
        if not kept.tokens:
            kept.tokens, kept.scope = tokens, scope
            self._kept.append(kept)
        kept.owners.add(owner)
        kept.last_used = next(self._clock)
        return kept

    def along(self, tokens: list[int], scope: str) -> dict[int, Slot]:
        """The checkpoints of beginnings of `tokens`, by length."""
        return {
            len(slot.tokens): slot
            for slot in self._kept
            if slot.scope == scope and slot.tokens == tokens[: len(slot.tokens)]
        }

    def forget(self, owner: str) -> None:
        """Drop the checkpoints that only this owner used."""
        for slot in list(self._kept):
            slot.owners.discard(owner)
            if not slot.owners:
                self._drop(slot)

    def list_stale_blocks(self) -> set[int]:
        """The free slots that may still hold a state."""
        return self._written.intersection(self._free)

    def _drop(self, slot: Slot) -> None:
        self._kept.remove(slot)
        slot.tokens = []
        self._reclaim(slot)

    def _reclaim(self, slot: Slot) -> None:
        if not slot.ref_count and not slot.tokens:
            if slot.reader:
                slot.reader.result()
            self._free.append(slot.index)
