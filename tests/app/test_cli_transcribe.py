"""`parlour transcribe`, on the real engine."""

import json

import pytest
import soundfile
import soxr

from parlour.cli import main
from parlour.library import resolve
from parlour_engine.speech import SAMPLE_RATE
from tests.synthetic_speech import SENTENCES, count_word_errors, silence, synthesize_speech
from tests.whisper import tiny_whisper

SAID = SENTENCES[2]


@pytest.fixture
def pulled(monkeypatch, capsys):
    names, model = [], tiny_whisper()
    capsys.readouterr()  # the bar of the test's own download
    monkeypatch.setattr(resolve, "pull", lambda name, *_: names.append(name) or model)
    return names


def test_the_default_model_is_fetched_and_only_words_go_to_standard_output(tmp_path, capsys, pulled):
    soundfile.write(
        tmp_path / "a.mp3", soxr.resample(synthesize_speech(SAID), SAMPLE_RATE, 44_100)[:, None].repeat(2, 1), 44_100
    )

    assert main(["transcribe", str(tmp_path / "a.mp3")]) == 0

    output, progress = capsys.readouterr()
    assert count_word_errors(output, SAID) <= 1
    assert (progress, pulled) == ("Transcribing\n", ["openai/whisper-base"])


def test_json_has_times_and_languages(tmp_path, capsys, pulled):
    soundfile.write(tmp_path / "a.wav", synthesize_speech(SAID), SAMPLE_RATE)

    assert main(["transcribe", str(tmp_path / "a.wav"), "-m", str(tiny_whisper()), "--language", "EN", "--json"]) == 0

    result = json.loads(capsys.readouterr().out)
    assert count_word_errors(result["text"], SAID) <= 1 and not pulled
    end = len(synthesize_speech(SAID)) / SAMPLE_RATE
    assert result["segments"] == [{"start": 0, "end": end, "text": result["text"], "language": "en"}]


def test_silence_prints_no_text(tmp_path, capsys, pulled):
    soundfile.write(tmp_path / "a.flac", silence(3), SAMPLE_RATE)

    assert main(["transcribe", str(tmp_path / "a.flac")]) == 0

    output, message = capsys.readouterr()
    assert output == "" and "No speech was heard" in message


def test_a_file_that_is_not_sound_costs_no_download(tmp_path, capsys, pulled):
    (tmp_path / "a.wav").write_text("Not sound")

    assert main(["transcribe", str(tmp_path / "a.wav")]) == 1

    assert "a.wav is damaged" in capsys.readouterr().err and not pulled
