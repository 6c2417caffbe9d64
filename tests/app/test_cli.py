"""The commands, as a shell sees them."""

import io
import json
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from parlour.cli import main
from parlour.settings import Settings, save_settings
from parlour.utils.paths import get_models_directory
from tests.app.library.isolated_home import create_isolated_home
from tests.engine.generation.forced_decoding import force_tokens

PARLOUR = [sys.executable, "-m", "parlour"]
LONG_PROMPT = "The quick brown fox jumps over the lazy dog. " * 12


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    return create_isolated_home(tmp_path, monkeypatch)


@pytest.fixture
def parlour(capsys, monkeypatch):
    def run(*arguments, piped=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as leaving:
            status = leaving.code
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return run


@pytest.fixture
def ask(parlour, tiny_model_path):
    def run(*arguments, piped=b""):
        result = parlour("ask", "-m", tiny_model_path, "--json", "--max-tokens", 8, *arguments, piped=piped)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def test_ask_answers_a_question_without_importing_what_it_does_not_need(real_model_path):
    command = [sys.executable, "-X", "importtime", "-m", "parlour", "ask", "-m", real_model_path, "--temperature", "0"]
    question = "What is the capital of France?"
    result = subprocess.run([*command, "--max-tokens", "16"], input=question, capture_output=True, text=True)
    assert result.returncode == 0 and "Paris" in result.stdout and result.stdout.endswith("\n")
    assert not [name for name in ("PySide6", "huggingface_hub", "llguidance") if name in result.stderr]


def test_ask_json_has_the_documented_fields(ask):
    metrics = {"prompt_tokens", "reused_tokens", "generated_tokens", "first_token_seconds", "tokens_per_second"}
    assert set(ask("Hi", "--kv-type", "q8", "--no-draft", "--system", "Be brief")) == {"text", *metrics}


def test_ask_keeps_reasoning_out_of_standard_output(parlour, ask, tiny_model_path, monkeypatch):
    force_tokens(monkeypatch, list(b"<think>Hm.</think>Yes."))
    result = parlour("ask", "-m", tiny_model_path, "Hi")
    assert (result.stdout, result.stderr) == ("Yes.\n", "Hm.\n\n")
    assert ask("Hi", "--max-tokens", 99).items() >= {"text": "Yes.", "reasoning": "Hm."}.items()


def test_a_template_file_replaces_the_models_and_can_have_a_thinking_switch(ask, tmp_path):
    path = tmp_path / "own.jinja"
    path.write_text("{{ messages[0].content }}{{ '!' if enable_thinking }}\n", "utf-8-sig", newline="\r\n")
    sizes = [ask("Hi", "--chat-template", path, flag)["prompt_tokens"] for flag in ("--thinking", "--no-thinking")]
    assert sizes == [3, 2]


def test_piped_input_goes_before_the_prompt(ask):
    piped = ask("Sum it up", "--seed", 1, piped="Notes, Zoë\n".encode())
    typed = ask("Notes, Zoë\n\nSum it up", "--seed", 1)
    assert (piped["text"], piped["prompt_tokens"]) == (typed["text"], typed["prompt_tokens"])


def test_ask_keeps_the_disk_cache_to_the_size_in_the_settings(ask):
    save_settings(Settings(cache_limit_gib=0))
    ask(LONG_PROMPT)
    assert ask(LONG_PROMPT)["reused_tokens"] == 0


def test_the_disk_cache_serves_a_second_ask_unless_it_is_declined_off_or_cleared(ask, parlour):
    assert ask(LONG_PROMPT)["reused_tokens"] == 0
    assert ask(LONG_PROMPT)["reused_tokens"] > 256
    assert ask(LONG_PROMPT, "--no-disk-cache")["reused_tokens"] == 0
    save_settings(Settings(disk_cache=False))
    assert ask(LONG_PROMPT)["reused_tokens"] == 0
    save_settings(Settings())
    assert parlour("cache", "--clear").stdout.startswith("0 MB in ")
    assert ask(LONG_PROMPT)["reused_tokens"] == 0


def test_models_are_listed_and_can_be_asked_by_name(parlour, tiny_model_path):
    path = shutil.copy(tiny_model_path, get_models_directory() / "модель 🦦.gguf")
    (listed,) = json.loads(parlour("models", "--json").stdout)
    expected = {"name": "модель 🦦", "path": str(path), "size_bytes": path.stat().st_size, "architecture": "llama"}
    assert listed.items() >= expected.items()
    assert parlour("ask", "-m", "модель 🦦", "--max-tokens", 2, "Hi").returncode == 0


def test_bench_reports_both_speeds(parlour, tiny_model_path):
    speeds = json.loads(parlour("bench", "-m", tiny_model_path, "-p", 16, "-n", 4, "-d", 8, "-r", 1, "--json").stdout)
    assert speeds["prompt_tokens_per_second"] > 0 and speeds["decode_tokens_per_second"] > 0


def test_the_version_is_the_projects(parlour):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert parlour("--version").stdout == f"parlour {project['version']}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ask", "-m", "absent.gguf", "Hi"], "absent.gguf"),
        (["ask", "-m", __file__, "Hi"], "GGUF"),
        (["ask", "-m", "TINY"], "nothing to ask"),
        (["ask", "-m", "TINY", "--temperature", "-1", "Hi"], "temperature"),
        (["ask", "-m", "TINY", "--context", "64", LONG_PROMPT], "64"),
        (["ask", "--threads", "0", "Hi"], "--threads"),
        (["ask", "-m", "TINY", "--thinking", "Hi"], "cannot be switched"),
        (["ask", "-m", "TINY", "--chat-template", "absent.jinja", "Hi"], "absent.jinja"),
        (["serve", "--port", "70000"], "port"),
        (["serve", "--port", "0", "-m", __file__], "GGUF"),
        (["pull", "not a name"], "not a name"),
        (["import", "no such folder", "-o", "out.gguf"], "no such folder"),
        (["models", "absent-folder"], "absent-folder"),
    ],
)
def test_a_failure_is_one_line_that_names_the_cause(parlour, tiny_model_path, arguments, cause):
    result = parlour(*(tiny_model_path if argument == "TINY" else argument for argument in arguments))
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_piped_input_past_the_limit_is_refused_without_being_read_to_its_end(parlour):
    assert "more than 8,388,608 characters" in parlour("ask", piped=bytes(2**25 + 9)).stderr
    assert sys.stdin.buffer.read()


def test_piped_bytes_that_are_not_text_are_refused(parlour):
    assert "not UTF-8" in parlour("ask", piped=b"\xff\xd8\xff").stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and pipes")
@pytest.mark.parametrize(
    ("end", "status"), [(lambda process: process.send_signal(signal.SIGINT), 130), (lambda p: p.stdout.close(), 141)]
)
def test_ctrl_c_and_a_closed_pipe_end_a_reply_quietly(real_model_path, end, status):
    command = [*PARLOUR, "ask", "-m", real_model_path, "--temperature", "0", "Write a long story about a fox."]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        end(process)
        assert (process.stderr.read().strip(), process.wait()) == (b"", status)
