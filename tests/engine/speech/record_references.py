"""Writes references.npz with transformers: python -m tests.engine.speech.record_references

The sound is stored too, because each version of espeak-ng speaks a little differently.
"""

from pathlib import Path

import numpy as np

from parlour_engine.speech import SAMPLE_RATE
from tests.conftest import download
from tests.references import with_transformers
from tests.synthetic_speech import synthesize_speech
from tests.whisper import TINY

REFERENCES = Path(__file__).with_name("references.npz")
CLIPS = {"en": ("Open the window, please.", "en-us"), "es": ("Buenos días, amigos.", "es")}
KEPT_FRAMES = [*range(0, 200, 9), 2999]
FULL_SCALE = 128


@with_transformers
def judge(name, sounds):
    """The language and the greedy text tokens that transformers gives for each."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    folder = download(name)
    model = WhisperForConditionalGeneration.from_pretrained(folder).float()
    processor = WhisperProcessor.from_pretrained(folder)

    def hear(samples):
        features = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        tokens = model.generate(features, task="transcribe", return_dict_in_generate=True).sequences[0].tolist()
        language = processor.tokenizer.convert_ids_to_tokens(tokens[1]).strip("<|>")
        return language, tuple(token for token in tokens if token < model.config.eos_token_id)

    return list(map(hear, sounds))


@with_transformers
def features_of(samples, bins):
    from transformers import WhisperFeatureExtractor

    return WhisperFeatureExtractor(bins)(samples, sampling_rate=SAMPLE_RATE).input_features[0]


def main():
    arrays = {}
    for language, clip in CLIPS.items():
        arrays[f"{language}.sound"] = np.round(synthesize_speech(*clip) * FULL_SCALE).astype(np.int8)
        samples = arrays[f"{language}.sound"].astype(np.float32) / FULL_SCALE
        arrays[f"{language}.language"], arrays[f"{language}.tokens"] = judge(TINY, [samples])[0]
    for bins in (80, 128):
        arrays[f"mel.{bins}"] = features_of(samples, bins).T[KEPT_FRAMES]
    np.savez_compressed(REFERENCES, **arrays)


if __name__ == "__main__":
    main()
