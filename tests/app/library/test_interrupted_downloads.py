"""A connection that drops at 3 of 8 MiB, and what the server does next."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
from huggingface_hub import file_download

from parlour.library.download import pull
from parlour.library.hub.names import HubName
from parlour.library.hub.staging import get_staged_bytes
from parlour.library.listing import list_models
from parlour.utils.progress import TransferRateEstimator
from parlour_engine import Cancelled, EngineError
from tests.app.library.tiny_gguf import MIB, write_gguf

REPO = "acme/otter-GGUF"
FILE = "otter-Q8_0.gguf"


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    directory = tmp_path_factory.mktemp("versions")
    sizes = {"old": 8, "same size": 8, "larger": 9, "shorter than what has arrived": 2}
    return {
        name: write_gguf(directory / name, size=size * MIB, seed=seed).read_bytes()
        for seed, (name, size) in enumerate(sizes.items())
    }


@pytest.fixture(autouse=True)
def files(hub, versions, monkeypatch):
    monkeypatch.setattr(file_download, "time", type("NoWaiting", (), {"sleep": lambda _: None}))
    hub.repos[REPO] = {FILE: versions["old"]}
    return hub.repos[REPO]


def pull_and_check_listing():
    def progress(_):
        assert list_models() == []

    return pull(REPO, progress).read_bytes()


def stop_at_3_mib(hub):
    hub.stall_at = 3 * MIB
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        pull(REPO, lambda report: report.transfer and report.transfer.done_bytes == 3 * MIB and cancel.set(), cancel)
    hub.stall_at = None
    assert list_models() == []


@pytest.mark.parametrize(("honours_range", "starts"), [(True, [0, 3 * MIB]), (False, [0, 0])])
@pytest.mark.parametrize("how", ["dropped", "stopped"])
def test_the_file_is_whole_whether_or_not_the_server_honours_range(hub, versions, how, honours_range, starts):
    hub.honours_range = honours_range
    if how == "dropped":
        hub.drop_at = 3 * MIB
    else:
        stop_at_3_mib(hub)
    assert pull_and_check_listing() == versions["old"]
    assert hub.starts == starts


@pytest.mark.parametrize("new", ["same size", "larger", "shorter than what has arrived"])
def test_a_file_that_is_replaced_at_the_drop_is_not_mixed_with_the_old_one(hub, files, versions, new):
    hub.drop_at = 3 * MIB
    hub.on_drop = lambda: files.update({FILE: versions[new]})
    assert pull_and_check_listing() == versions[new]


def test_a_file_that_is_replaced_during_a_pause_starts_again(hub, files, versions):
    stop_at_3_mib(hub)
    files[FILE] = versions["same size"]
    assert pull_and_check_listing() == versions["same size"]
    assert hub.starts == [0, 0]


def test_a_file_that_always_arrives_corrupt_is_refused_and_not_kept(hub):
    hub.corrupt_payload = lambda data: data[:-1] + bytes([data[-1] ^ 1])
    with pytest.raises(EngineError, match="did not match its checksum"):
        pull(REPO)
    assert (list_models(), get_staged_bytes(HubName(REPO))) == ([], 0)


def test_a_download_that_loses_its_network_keeps_what_it_has(hub):
    def go_away():
        hub.shutdown()
        hub.socket.close()

    hub.drop_at, hub.on_drop = 3 * MIB, go_away
    with pytest.raises(EngineError, match="Cannot reach Hugging Face"):
        pull(REPO)
    assert (list_models(), get_staged_bytes(HubName(REPO))) == ([], 3 * MIB)


def test_the_speed_is_that_of_the_last_seconds_and_leaves_out_what_was_there():
    estimator = TransferRateEstimator()
    assert estimator.add_sample(100, 5000) == 0
    assert estimator.add_sample(102, 5200) == 100
    speeds = [estimator.add_sample(now, 5200) for now in range(103, 110)]
    assert speeds[0] > 0 and speeds[-1] == 0


def test_timeouts_from_the_environment_that_would_overflow_are_limited(versions, monkeypatch):
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        monkeypatch.setenv(name, "1500000000")
    output = subprocess.check_output([sys.executable, "-m", "parlour", "pull", REPO], text=True, timeout=60)
    assert Path(output.strip()).read_bytes() == versions["old"]
