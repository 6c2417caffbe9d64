"""Downloads in the background, and deleting what was downloaded."""

import os
import threading

import pytest

from parlour.library.candidates import DownloadCandidate
from parlour.library.download import pull
from parlour.library.download_queue import DownloadQueue, DownloadState, has_downloads_to_resume
from parlour.library.hub.names import HubName
from parlour.library.hub.staging import list_unfinished_downloads
from parlour.library.local.download_registry import delete_model, was_downloaded
from parlour.utils.paths import get_models_directory
from parlour_engine import EngineError
from tests.app.library.tiny_gguf import MIB, copy_to, write_gguf, write_parts

OTTER = DownloadCandidate(HubName("acme/otter"), "Otter", 2 * MIB, 2 * MIB)


class ObservedQueue(DownloadQueue):
    def __init__(self):
        self._news = threading.Event()
        super().__init__(lambda _: self._news.set())
        self.restore()

    def wait(self, condition, candidate=OTTER):
        while not condition(self.downloads[candidate.name]):
            assert self._news.wait(20)
            self._news.clear()
        return self.downloads[candidate.name]

    def reach(self, state, candidate=OTTER):
        return self.wait(lambda download: download.state is state, candidate)


@pytest.fixture
def weights(hub, tmp_path):
    hub.repos["acme/otter"] = {"otter-Q8_0.gguf": write_gguf(tmp_path / "otter.gguf", size=2 * MIB).read_bytes()}
    return hub.repos["acme/otter"]["otter-Q8_0.gguf"]


@pytest.fixture
def halfway(hub, weights):
    hub.stall_at = MIB
    queue = ObservedQueue()
    queue.start(OTTER)
    queue.wait(lambda download: download.progress.transfer and download.progress.transfer.done_bytes == MIB)
    hub.stall_at = None
    yield queue
    queue.close()


def test_a_paused_download_lets_the_next_run_and_resumes_where_it_stopped(halfway, hub, weights):
    hub.repos["acme/walrus"] = hub.repos["acme/otter"]
    walrus = DownloadCandidate(HubName("acme/walrus"), "Walrus", 1, 1)
    halfway.start(walrus)
    assert halfway.downloads[walrus.name].state is DownloadState.WAITING
    halfway.pause(OTTER.name)
    halfway.reach(DownloadState.DONE, walrus)
    assert halfway.reach(DownloadState.PAUSED).progress.fraction == 0.5
    halfway.start(OTTER)
    assert halfway.reach(DownloadState.DONE).path.read_bytes() == weights
    assert hub.starts == [0, 0, MIB]


def test_a_running_download_resumes_by_itself_after_a_restart(halfway, hub, weights):
    halfway.close()
    assert has_downloads_to_resume()
    assert ObservedQueue().reach(DownloadState.DONE).path.read_bytes() == weights
    assert hub.starts == [0, MIB]
    assert ObservedQueue().downloads == {}


def test_a_paused_download_stays_paused_after_a_restart(halfway, home):
    halfway.pause(OTTER.name)
    halfway.close()
    assert not has_downloads_to_resume()
    assert [(each.candidate, each.state) for each in ObservedQueue().downloads.values()] == [
        (OTTER, DownloadState.PAUSED)
    ]
    (home / "downloads.json").unlink()  # as when the command line began it
    assert ObservedQueue().reach(DownloadState.PAUSED).progress.transfer.done_bytes == MIB


def test_a_cancelled_download_leaves_nothing(halfway):
    halfway.remove(OTTER.name)
    halfway.close()
    assert (list_unfinished_downloads(), ObservedQueue().downloads) == ([], {})
    assert not list(get_models_directory().rglob("*.part"))


def test_a_failed_download_says_why_and_can_be_retried(hub, weights):
    hub.gated.add("acme/otter")
    queue = ObservedQueue()
    queue.start(OTTER)
    failed = queue.reach(DownloadState.FAILED)
    assert failed.needs_token and "gated" in failed.error
    hub.gated.clear()
    queue.start(OTTER)
    assert queue.reach(DownloadState.DONE).path.read_bytes() == weights


def test_a_downloaded_model_is_deleted_with_all_its_parts_and_its_empty_directories(hub, tmp_path):
    parts = write_parts(write_gguf(tmp_path / "otter.gguf"), tmp_path / "parts")
    hub.repos["acme/otter"] = {part.name: part.read_bytes() for part in parts}
    delete_model(pull("acme/otter"))
    assert [path.name for path in get_models_directory().iterdir()] == [".downloads"]


def test_no_other_file_is_ever_deleted(weights, tmp_path):
    pulled = pull("acme/otter")
    assert was_downloaded(pulled)
    beside = copy_to(pulled, pulled.with_name("mine.gguf"))
    os.utime(write_gguf(pulled, size=2 * MIB, seed=1), (0, 0))
    for path in (tmp_path / "otter.gguf", beside, pulled):
        with pytest.raises(EngineError, match="did not download"):
            delete_model(path)
        assert path.exists()
