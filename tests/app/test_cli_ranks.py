"""The commands under mpiexec."""

import json
import os
import sys
from dataclasses import replace

import openai
import psutil
import pytest
from gguf import GGMLQuantizationType as Type

from parlour_engine import Model
from tests.app.library.isolated_home import create_isolated_home
from tests.engine.parallel.launching import SHAPE, finished, launched, parlour
from tests.random_model import write_model

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    return create_isolated_home(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("ranks") / "m.gguf", replace(SHAPE, weight_type=Type.F32, tied=False))


@pytest.fixture(scope="module")
def answer(path):
    with Model.load(path) as model:
        return "".join(piece.text for piece in model.chat(HELLO, temperature=0, max_tokens=8))


def test_ask_answers_once_and_does_not_wait_for_a_terminal(path, answer):
    terminal, keyboard = os.pipe()
    job = finished(
        *parlour(2, "ask", "-m", path, "--json", "--temperature", 0, "--max-tokens", 8, "Hello"), stdin=terminal
    )
    os.close(terminal)
    os.close(keyboard)

    assert job.returncode == 0 and json.loads(job.stdout)["text"] == answer


def test_bench_prints_one_result(path):
    job = finished(*parlour(2, "bench", "-m", path, "-p", 8, "-n", 4, "-r", 1, "--json"))

    assert job.returncode == 0 and json.loads(job.stdout)["decode_tokens_per_second"] > 0


@pytest.mark.parametrize(("ranks", "reason"), [(1, "two ranks or more"), (2, "in blocks of 32")])
def test_a_refusal_is_one_message(tiny_model_path, ranks, reason):
    job = finished(*parlour(ranks, "ask", "-m", tiny_model_path, "Hello"))

    assert job.returncode == 1 and reason in job.stderr and len(job.stderr.splitlines()) == 1


def test_a_server_answers_dozes_and_ends_with_an_error_when_a_rank_dies(path, answer):
    with launched(*parlour(2, "serve", "-m", path, "--port", 0)) as job:
        direct = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=job.stdout.readline().strip(), api_key="none", http_client=direct) as client:
            reply = client.chat.completions.create(model="m", messages=HELLO, temperature=0, max_tokens=8)
        assert reply.choices[0].message.content == answer
        ranks = {child.environ().get("PMI_RANK"): child for child in job.children(recursive=True)}
        assert ranks["1"].cpu_percent(0.5) < 25

        ranks["1"].kill()

        assert job.wait(20) != 0
        assert not psutil.wait_procs([ranks["0"]], 20)[1] or ranks["0"].status() == psutil.STATUS_ZOMBIE


def run_with_patched_worker(path, change):
    """An impatient rank 0, and a rank 1 that runs `change` first."""
    short_timeout = "from parlour_engine.parallel import communicator; communicator.RANK_TIMEOUT_SECONDS = 2"
    ask = "; from parlour.cli import main; main()", "ask", "-m", path, "Hello", "--tensor-parallel"
    leader, follower = (["-n", 1, sys.executable, "-c", code + ask[0], *ask[1:]] for code in (short_timeout, change))
    return finished(*leader, ":", *follower)


def test_a_rank_that_falls_silent_ends_the_job_with_the_reason(path):
    job = run_with_patched_worker(
        path,
        "import time, parlour_engine.parallel.communicator as module; "
        "module.Communicator.sum = lambda *_: time.sleep(60)",
    )

    assert job.returncode != 0 and "Rank 0 has received nothing" in job.stderr


def test_a_rank_without_mpi_says_so_and_is_not_waited_for(path):
    job = run_with_patched_worker(path, "import sys; sys.modules['mpi4py'] = None")

    assert job.returncode != 0 and "parlour[mpi]" in job.stderr
