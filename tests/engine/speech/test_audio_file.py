"""Sound files as people have them."""

import struct

import numpy as np
import pytest
import soundfile

from parlour_engine import EngineError
from parlour_engine.speech import SAMPLE_RATE
from tests.synthetic_speech import read

SECONDS = 6
KINDS = {
    "wav": (8000, 1, "WAV", "PCM_U8"),
    "float.wav": (192_000, 6, "WAV", "FLOAT"),
    "rf64": (16_000, 1, "RF64", "PCM_16"),
    "aiff": (16_000, 1, "AIFF", "PCM_16"),
    "flac": (96_000, 2, "FLAC", "PCM_24"),
    "ogg": (22_050, 2, "OGG", "VORBIS"),
    "opus": (48_000, 1, "OGG", "OPUS"),
    "mp3": (44_100, 2, "MP3", "MPEG_LAYER_III"),
}
PICTURE_TAG = b"ID3\3\0\0\0\2\0\0" + np.random.default_rng(0).bytes(2 << 14)


def sweep(rate):
    times = np.arange(SECONDS * rate) / rate
    return 0.4 * np.sin(2 * np.pi * (200 + 100 * times) * times)


def write(path, kind):
    rate, channels, container, encoding = KINDS[kind]
    soundfile.write(path, np.tile(sweep(rate)[:, None], channels), rate, encoding, format=container)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_same_sound_whatever_its_name(tmp_path, kind):
    sound = read(write(tmp_path / "Запись 1.dat", kind))

    assert len(sound) == SECONDS * SAMPLE_RATE
    assert np.std(sound - sweep(SAMPLE_RATE)) < 0.02


def test_a_voice_on_one_channel_is_kept_and_what_is_too_high_is_not_folded_down(tmp_path):
    whistle = 0.4 * np.sin(2 * np.pi * 11_000 * np.arange(SECONDS * 48_000) / 48_000)
    soundfile.write(tmp_path / "a.wav", np.stack([whistle, sweep(48_000)], axis=1), 48_000)

    assert np.std(read(tmp_path / "a.wav") - sweep(SAMPLE_RATE) / 2) < 0.002


def test_an_mp3_that_does_not_state_its_length_is_read_to_its_end(tmp_path):
    path = tmp_path / "a.mp3"
    loud_then_quiet = np.random.default_rng(0).normal(0, 0.2, SECONDS * 44_100) * (np.arange(SECONDS * 44_100) < 9000)
    soundfile.write(path, loud_then_quiet, 44_100)
    whole = path.read_bytes()
    path.write_bytes(whole[whole.index(b"\xff\xfb", whole.index(b"Xing") + 200) :])

    assert len(read(path)) == pytest.approx(SECONDS * SAMPLE_RATE, rel=0.02)


def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path):
    path = write(tmp_path / "a.wav", "wav")
    whole = path.read_bytes()
    size = whole.index(b"data") + 4
    path.write_bytes(whole[:size] + b"\x00\xf0\xff\x7f" + whole[size + 4 :])

    assert len(read(path)) == SECONDS * SAMPLE_RATE


@pytest.mark.parametrize("kind", ["wav", "rf64", "aiff", "flac", "ogg", "opus", "mp3"])
@pytest.mark.parametrize("share", [0, 0.0002, 0.8])
def test_a_cut_off_file_is_named_as_damaged(tmp_path, kind, share):
    path = write(tmp_path / f"talk.{kind}", kind)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])

    with pytest.raises(EngineError, match=f"talk.{kind} is damaged"):
        read(path)


@pytest.mark.parametrize("stated", [0, 8000])
def test_a_recording_whose_header_was_never_finished_is_not_taken_for_a_short_one(tmp_path, stated):
    path = write(tmp_path / "a.wav", "wav")
    whole = path.read_bytes()
    path.write_bytes(whole[:4] + struct.pack("<I", 36 + stated) + whole[8:40] + struct.pack("<I", stated) + whole[44:])

    with pytest.raises(EngineError, match=f"longer than its header says.* Only 0:0{stated // 8000} "):
        read(path)


@pytest.mark.parametrize(("kind", "tag"), [("mp3", PICTURE_TAG), ("flac", b"")], ids=["mp3", "flac"])
def test_files_that_were_joined_are_not_taken_for_the_first_alone(tmp_path, kind, tag):
    path = write(tmp_path / f"a.{kind}", kind)
    path.write_bytes(2 * (tag + path.read_bytes()))

    with pytest.raises(EngineError, match=f"longer than its header says.* Only 0:0{SECONDS} "):
        read(path)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3"])
@pytest.mark.parametrize("tail", [b"TAG" + bytes(125), PICTURE_TAG, bytes(50_000)], ids=["title", "picture", "zeros"])
def test_a_tag_or_padding_at_the_end_is_neither_sound_nor_damage(tmp_path, kind, tail):
    path = write(tmp_path / f"a.{kind}", kind)
    path.write_bytes(path.read_bytes() + tail)

    last_frame = 1152 * SAMPLE_RATE / 44_100 if kind == "mp3" else 0  # which its decoder keeps only before the end
    assert len(read(path)) == pytest.approx(SECONDS * SAMPLE_RATE, abs=last_frame)


def test_what_is_not_sound_is_refused_with_the_cause(tmp_path):
    soundfile.write(tmp_path / "slow.wav", np.zeros(99), 1)
    soundfile.write(tmp_path / "nan.wav", np.full(99, np.nan), 8000, "FLOAT")
    (tmp_path / "text.raw").write_text("Not sound")

    for name, cause in {
        "slow.wav": "1 samples a second",
        "nan.wav": "damaged",
        "text.raw": "Use WAV, FLAC, Ogg or MP3",
        "absent.wav": "no sound file",
        "": "no sound file",
    }.items():
        with pytest.raises(EngineError, match=cause):
            read(tmp_path / name)
