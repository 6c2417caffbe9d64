"""Decides what each step computes, for all replies at once."""

import time
from dataclasses import dataclass

from parlour_engine.backend.batch import NOT_FINITE, SequenceInput
from parlour_engine.backend.cpu import Backend
from parlour_engine.backend.kv_layout import PAGE_POSITIONS
from parlour_engine.cache.disk_connector import DiskCacheConnector
from parlour_engine.cache.manager import KVCacheManager
from parlour_engine.cache.prefix_tree import SequenceBlocks
from parlour_engine.errors import Cancelled, EngineError
from parlour_engine.generation.events import Event, Failed, PromptProgress
from parlour_engine.generation.reply import Reply
from parlour_engine.generation.request import Priority
from parlour_engine.generation.speculative import MAX_DRAFT_TOKENS, VerificationCostModel

SHORT_CHUNK_TOKENS = 32
"""A step's size when others would wait for it: replies that are decoding, or a reply that may yet be asked for."""
MAX_BATCH_SEQUENCES = 64


@dataclass(slots=True)
class ScheduledSequence:
    """A reply's part in one step."""

    reply: Reply
    branch: SequenceBlocks
    run: SequenceInput
    count: int  # of the run's tokens that are not drafted


def _is_decoding(reply: Reply) -> bool:
    """A recurrent model reads the accepted part of a draft again, so more than one token may be uncomputed."""
    return reply.uncomputed_token_count == 1 or reply.uncomputed_token_count <= min(
        len(reply.tokens) - reply.prompt_length, MAX_DRAFT_TOKENS + 1
    )


class Scheduler:
    """Replies decode in one batch, prefills join them in chunks, and background work waits for both."""

    def __init__(self, backend: Backend, sequences: KVCacheManager, mirror: DiskCacheConnector | None) -> None:
        self._backend = backend
        self._sequences = sequences
        self._mirror = mirror
        self._costs = VerificationCostModel()
        self._replies: list[Reply] = []

    @property
    def busy(self) -> bool:
        """Whether any reply has yet to end."""
        return bool(self._replies)

    def add(self, reply: Reply) -> None:
        """Queue a reply behind those of its own and higher priority."""
        self._replies.append(reply)
        self._replies.sort(key=lambda queued: queued.request.priority)

    def remove(self, reply: Reply) -> None:
        """End a reply, with no event. What it computed stays in the cache."""
        if reply in self._replies:
            self._replies.remove(reply)
            self._release(reply)

    def forget(self, owner: str) -> None:
        """Cancel a chat's replies, and delete the pages that only it used."""
        for reply in self._replies:
            if reply.request.owner == owner:
                reply.cancel()
                self._release(reply)
        self._sequences.forget(owner)
        if self._mirror:
            self._mirror.forget(owner)

    def close(self) -> None:
        """End all replies, and finish writing their pages."""
        for reply in list(self._replies):
            self.remove(reply)
        if self._mirror:
            self._mirror.flush()

    def step(self) -> list[Event]:
        """Make one native call, and report what came of it."""
        events = self._end_cancelled()
        batch = [] if events else self._schedule_batch()
        if not batch:
            return events
        began = time.perf_counter()
        try:
            chosen = self._backend.sample(self._sequences.pool, [scheduled.run for scheduled in batch])
        except Cancelled:
            return self._end_cancelled()
        except EngineError as error:
            return [self._fail(scheduled.reply, error) for scheduled in batch]
        if len(batch) == 1 and batch[0].count == 1:
            self._costs.record(len(batch[0].run.tokens) - 1, time.perf_counter() - began)
        for scheduled, tokens in zip(batch, chosen, strict=True):
            events += self._advance(scheduled, tokens)
        return events

    def _schedule_batch(self) -> list[ScheduledSequence]:
        priority = self._replies[0].request.priority if self._replies else None
        ready = [reply for reply in self._replies[:MAX_BATCH_SEQUENCES] if reply.request.priority == priority]
        decoding = any(map(_is_decoding, ready))
        budget = SHORT_CHUNK_TOKENS if decoding or priority is Priority.BACKGROUND else self._backend.chunk_tokens
        batch = []
        for reply in ready:
            if not _is_decoding(reply) and budget <= 0:
                continue  # not opened yet, so it can still find what the replies ahead of it are about to read
            branch = reply.branch or self._open(reply)
            is_decoding = _is_decoding(reply)
            count = reply.uncomputed_token_count if is_decoding else min(reply.uncomputed_token_count, max(budget, 1))
            budget -= 0 if is_decoding else count
            draft = reply.draft(self._costs) if len(ready) == 1 and is_decoding else []
            if not self._reserve(reply, branch, count, len(draft)):
                break  # Those behind it would be opened, only to give their pages up again at the next step.
            batch.append(ScheduledSequence(reply, branch, branch.locate(reply.run(branch, count, draft)), count))
        return batch

    def _open(self, reply: Reply) -> SequenceBlocks:
        known = reply.tokens[:-1]  # logits are not cached, so the last token is always read
        checkpoint_position = min(reply.turn_start, reply.prompt_length - 1)
        reply.branch = self._sequences.open(known, reply.request.owner, checkpoint_position, reply.request.cache_scope)
        if reply.request.priority is Priority.BACKGROUND:
            reply.branch.checkpoint_positions.clear()  # its checkpoints would push out a chat's
        if self._mirror:
            self._mirror.extend(reply.branch, known, reply.is_cancelled)
        if reply.reused is None:
            reply.reused = reply.branch.length
        return reply.branch

    def _reserve(self, reply: Reply, branch: SequenceBlocks, count: int, drafted: int) -> bool:
        """When pages run out, later replies give theirs up. The pool always has enough for the first."""
        while not self._sequences.reserve(branch, count, drafted):
            later = [other for other in self._replies[self._replies.index(reply) + 1 :] if other.branch]
            if not later:
                return False
            self._release(later[-1])
        return True

    def _advance(self, scheduled: ScheduledSequence, chosen: list[int]) -> list[Event]:
        reply, run = scheduled.reply, scheduled.run
        events: list[Event] = []
        if run.start < reply.prompt_length:
            done = min(run.start + scheduled.count, reply.prompt_length)
            events.append(PromptProgress(reply.id, done, reply.prompt_length))
        read = scheduled.count
        for token in chosen:
            if token < 0:
                return [self._fail(reply, EngineError(NOT_FINITE))]
            try:
                events += reply.accept(token)
            except EngineError as error:
                return [self._fail(reply, error)]
            if not reply.may_draft or read == len(run.tokens) or token != run.tokens[read]:
                break
            read += 1
        self._sequences.commit(scheduled.branch, run.tokens[:read])
        if reply.reason:
            return events + self._finish(reply)
        self._save(reply, scheduled.branch)
        return events

    def _save(self, reply: Reply, branch: SequenceBlocks, *, with_tail: bool = False) -> None:
        full_pages = branch.length // PAGE_POSITIONS
        if self._mirror and reply.may_reach_disk and (with_tail or branch.unsaved or full_pages > reply.saved_pages):
            self._mirror.save(branch, reply.saved_pages, with_tail=with_tail)
            reply.saved_pages = full_pages
        branch.unsaved.clear()

    def _release(self, reply: Reply) -> None:
        if reply.branch:
            if should_retain := reply.request.priority is Priority.REPLY:
                self._sequences.keep(reply.branch)
            self._save(reply, reply.branch, with_tail=True)
            self._sequences.close(reply.branch, should_retain=should_retain)
            reply.branch = None

    def _finish(self, reply: Reply) -> list[Event]:
        self.remove(reply)
        return reply.finish()

    def _fail(self, reply: Reply, error: EngineError) -> Failed:
        self.remove(reply)
        return Failed(reply.id, error)

    def _end_cancelled(self) -> list[Event]:
        return [event for reply in list(self._replies) if reply.is_cancelled() for event in self._finish(reply)]
