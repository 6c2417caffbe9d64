"""Whatever happens to the cache, a token's logits equal a cold run's bit for bit."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from parlour_engine import Cancelled, DiskCache, _native
from parlour_engine.backend.batch import SequenceInput
from parlour_engine.backend.kv_layout import BlockCounts
from parlour_engine.cache.disk_connector import DiskCacheConnector
from parlour_engine.cache.manager import KVCacheManager
from parlour_engine.files.fingerprint import Fingerprint

CAPACITY = BlockCounts(pages=9, window_pages=7, slots=7)
OWNERS = st.sampled_from(["first", "second", None])
PICK = st.integers(0, 100)
# Few and repetitive, so that branches often meet again.
TOKENS = st.builds(
    lambda token, count: [token] * count, st.integers(1, 2), st.sampled_from([1, 2, 31, 63, 64, 65, 130])
)


def test_pages_stay_right_through_appends_forks_rewinds_cancels_evictions_and_restarts(any_state, any_state_path):
    backend = any_state.backend
    fingerprint = Fingerprint(any_state_path)
    goes_back_anywhere = not backend.sizes.window and not backend.sizes.is_recurrent

    class Cache(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = Path(tempfile.mkdtemp())
            self.disk = DiskCache(self.folder, 12 * sum(backend.sizes.block_bytes))
            self.histories = [[]]
            self.start()

        def start(self):
            self.sequences = KVCacheManager(backend, CAPACITY)
            self.mirror = DiskCacheConnector(self.disk, self.sequences, backend, fingerprint)
            self.mirror.flush()
            self.open = []

        def teardown(self):
            self.disk.close()
            shutil.rmtree(self.folder)

        def pick(self, number):
            return self.open[number % len(self.open)]

        @precondition(lambda self: len(self.open) < 3)
        @rule(source=PICK, cut=st.sampled_from([0, 0, 1, 40, 64]), owner=OWNERS)
        def fork_or_restore(self, source, cut, owner):
            history = self.histories[-1 - source % min(len(self.histories), 4)]
            tokens = history[: max(len(history) - cut, 0)]
            branch = self.sequences.open(tokens, owner, checkpoint_position=len(tokens) + 20)
            self.mirror.extend(branch, tokens, lambda: False)
            self.open.append((branch, tokens[: branch.length]))

        @precondition(lambda self: self.open)
        @rule(number=PICK, new=TOKENS, rejected=st.integers(0, 3))
        def append(self, number, new, rejected):
            branch, tokens = self.pick(number)
            if self.sequences.reserve(branch, len(new), rejected):
                run = branch.locate(SequenceInput(new + [9] * rejected, branch.length, branch.page_table, 1 + rejected))
                logits = backend.forward(self.sequences.pool, [run])[0]
                self.sequences.commit(branch, new)
                tokens += new
                self.histories.append(list(tokens))
                assert logits.tobytes() == any_state.context().forward([tokens], last_only=True).tobytes()

        @precondition(lambda self: self.open)
        @rule(number=PICK, new=TOKENS)
        def cancel(self, number, new):
            branch, _ = self.pick(number)
            if self.sequences.reserve(branch, len(new)):
                flag = _native.CancelFlag()
                run = branch.locate(SequenceInput([7] * len(new), branch.length, branch.page_table, 0, cancel=flag))
                backend.forward(self.sequences.pool, [run])  # the most that a step can write before it is abandoned
                flag.set()
                with pytest.raises(Cancelled):
                    backend.forward(self.sequences.pool, [run])

        @precondition(lambda self: self.open)
        @rule(number=PICK, back=st.sampled_from([1, 5, 64, 100]))
        def rewind(self, number, back):
            branch, tokens = self.pick(number)
            wanted = max(len(tokens) - back, 0)
            del tokens[self.sequences.rewind(branch, wanted) :]
            assert len(tokens) == wanted if goes_back_anywhere else len(tokens) <= wanted

        @precondition(lambda self: self.open)
        @rule(number=PICK, release=st.booleans())
        def save(self, number, release):
            branch, _ = self.pick(number)
            self.sequences.keep(branch)
            self.mirror.save(branch, 0, with_tail=True)
            if release:
                self.sequences.close(branch)
                del self.open[number % len(self.open)]

        @rule(count=st.integers(1, CAPACITY.pages))
        def evict(self, count):
            branch = self.sequences.open([], None)
            has_room = self.sequences.reserve(branch, 64 * count)
            for page in branch.pages:
                for block in page.blocks:
                    self.sequences.pool.block(*block)[:] = 0xFF
            self.sequences.close(branch)
            if goes_back_anywhere:
                assert has_room == (
                    count <= CAPACITY.pages - len({page for held, _ in self.open for page in held.pages})
                )

        @precondition(lambda self: all(branch.owner != "first" for branch, _ in self.open))
        @rule()
        def forget(self):
            self.sequences.forget("first")
            self.mirror.forget("first")

        @precondition(lambda self: len(self.histories) > 2)
        @rule()
        def restart(self):
            for branch, _ in self.open:
                self.mirror.save(branch, 0, with_tail=True)
            self.start()

        @invariant()
        def branches_hold_their_tokens(self):
            for branch, tokens in self.open:
                assert [token for page in branch.pages for token in page.tokens][: branch.length] == tokens

    run_state_machine_as_test(Cache, settings=settings(max_examples=80, stateful_step_count=60))
    fingerprint.close()


@pytest.mark.parametrize("seed", range(5))
def test_a_context_stays_right_through_appends_rewinds_saves_and_restores(any_state, tmp_path, seed):
    rng = np.random.default_rng(seed)
    context, tokens, saved = any_state.context(), [], []
    context.save(tmp_path / "state")
    for action in rng.integers(0, 4, 40):
        if action == 0:
            del tokens[context.rewind(int(rng.integers(0, len(tokens) + 1))) :]
        elif action == 1:
            context.save(tmp_path / "state")
            saved = list(tokens)
        elif action == 2:
            context.restore(tmp_path / "state")
            tokens = list(saved)
        new = rng.integers(0, 256, rng.integers(1, 90)).tolist()
        tokens += new

        assert context.forward([new]).tobytes() == any_state.context().forward([tokens])[:, -len(new) :].tobytes()
