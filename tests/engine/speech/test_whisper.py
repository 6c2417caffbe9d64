"""The smallest real Whisper, against what transformers made of the same sound."""

import json
import threading
from contextlib import closing

import numpy as np
import pytest

from parlour_engine import Cancelled, EngineError, Model
from parlour_engine.convert import import_checkpoint
from parlour_engine.loader.model_info import ModelTask
from parlour_engine.speech import SAMPLE_RATE, SpeechModel, transcribe
from parlour_engine.speech.features import log_mel
from parlour_engine.survey import survey
from tests.conftest import download
from tests.engine.speech.record_references import CLIPS, FULL_SCALE, KEPT_FRAMES, REFERENCES
from tests.synthetic_speech import SENTENCES, count_word_errors, silence, synthesize_speech, words
from tests.whisper import TINY, tiny_whisper


@pytest.fixture(scope="module")
def references():
    with np.load(REFERENCES) as arrays:
        return {name: array / np.float32(FULL_SCALE) if "sound" in name else array for name, array in arrays.items()}


@pytest.fixture(scope="module")
def model():
    with closing(SpeechModel(tiny_whisper(), threads=1)) as loaded:
        yield loaded


@pytest.mark.parametrize("bins", [80, 128])
def test_features_are_those_of_transformers(references, bins):
    assert log_mel(references["es.sound"], bins)[KEPT_FRAMES] == pytest.approx(references[f"mel.{bins}"], abs=1e-3)


def test_language_and_greedy_tokens_are_those_of_transformers(references):
    with closing(SpeechModel(tiny_whisper("F16"), threads=1)) as exact:
        for name in CLIPS:
            heard = exact.hear(references[f"{name}.sound"])

            assert heard.language == references[f"{name}.language"] == name
            assert list(heard.tokens) == references[f"{name}.tokens"].tolist()


def test_no_word_is_lost_or_doubled_where_long_speech_is_cut(model):
    said = " ".join(SENTENCES[:11])

    first, second = transcribe(model.hear, np.array_split(synthesize_speech(said), 50))

    around_the_cut = words(first.text)[-3:] + words(second.text)[:3]
    assert len(around_the_cut) == 6 and " ".join(around_the_cut) in " ".join(words(said))
    assert second.end == len(synthesize_speech(said)) / SAMPLE_RATE


def test_speech_after_a_long_pause_is_heard(model):
    sound = np.concatenate([silence(5), synthesize_speech(SENTENCES[1]), silence(15), synthesize_speech(SENTENCES[2])])

    assert count_word_errors(model.hear(sound).text, " ".join(SENTENCES[1:3])) <= 2


def test_a_room_where_nobody_speaks_gives_no_text(model):
    noise = np.random.default_rng(0).standard_normal(5 * SAMPLE_RATE, np.float32)
    times = np.arange(len(noise), dtype=np.float32) / SAMPLE_RATE
    hum, knocks = 0.05 * np.sin(314 * times), 0.4 * noise * np.exp(-200 * (times % 1.3))

    for sound in (silence(0), silence(0.01), silence(70), 0.1 * noise, hum, knocks + 0.001 * noise):
        assert not any(segment.text for segment in transcribe(model.hear, [sound]))


def test_a_named_language_is_used_and_an_unknown_one_is_refused(model, references):
    assert model.hear(references["en.sound"], "de").language == "de"
    with pytest.raises(EngineError, match=r"no language 'klingon'.* de, "):
        model.hear(silence(1), "klingon")


def test_cancelling_stops_it(model):
    cancel = threading.Event()
    cancel.set()

    with pytest.raises(Cancelled):
        list(transcribe(model.hear, [synthesize_speech(SENTENCES[2])], cancel=cancel))


@pytest.mark.parametrize("samples", [silence(31), np.full(9, np.nan), np.zeros((9, 2))])
def test_samples_that_it_cannot_hear_are_refused(model, samples):
    with pytest.raises(EngineError, match="samples must be"):
        model.hear(samples)


def test_speech_models_and_chat_models_are_not_taken_for_each_other(tiny_model_path):
    assert survey(tiny_whisper()).purpose is ModelTask.SPEECH
    with pytest.raises(EngineError, match="turns speech into text, and cannot chat"):
        Model.load(tiny_whisper())
    with pytest.raises(EngineError, match="not a speech model"):
        SpeechModel(tiny_model_path)


def changed_checkpoint(folder, file, changes):
    for source in download(TINY).iterdir():
        if source.name == file:
            (folder / file).write_text(json.dumps(json.loads(source.read_bytes()) | changes))
        else:
            (folder / source.name).symlink_to(source)
    return folder


def test_the_checkpoints_suppressed_tokens_are_never_written(tmp_path, references):
    first, second, *_ = usual = references["en.tokens"].tolist()
    changes = {"begin_suppress_tokens": [first, usual[-1]], "suppress_tokens": [second]}
    import_checkpoint(changed_checkpoint(tmp_path, "generation_config.json", changes), tmp_path / "strict.gguf")

    with closing(SpeechModel(tmp_path / "strict.gguf")) as strict:
        tokens = strict.hear(references["en.sound"]).tokens

    assert tokens[0] != first and second not in tokens and usual[-1] in tokens


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"encoder_layers": 5}, "lacks the tensor encoder.layers.4"),
        ("config.json", {"num_mel_bins": 128}, "conv1.weight has the shape"),
        ("config.json", {"encoder_attention_heads": 3}, "encoder_attention_heads"),
        ("generation_config.json", {"suppress_tokens": [99_999]}, "a list of token ids"),
    ],
)
def test_a_checkpoint_that_would_be_misheard_is_refused(tmp_path, file, changes, message):
    with pytest.raises(EngineError, match=message):
        import_checkpoint(changed_checkpoint(tmp_path, file, changes), tmp_path / "out.gguf")
