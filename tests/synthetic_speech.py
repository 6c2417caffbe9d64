"""Speech for tests and benchmarks, made by espeak-ng, and a measure of how well it was heard."""

import re
import subprocess
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np

from parlour_engine.speech import SAMPLE_RATE
from parlour_engine.speech.audio_file import AudioFile

SENTENCES = (
    "The weather is very warm today, so we will walk to the market.",
    "Please write a short letter to my brother about the new house.",
    "How many people live in the largest city in the world?",
    "My computer stopped working after the last update.",
    "She opened the window and listened to the birds in the garden.",
    "Can you explain the difference between a river and a canal?",
    "We should leave early in the morning, before the traffic begins.",
    "The children played football until the sun went down.",
    "I would like to learn more about the history of music.",
    "Remember to buy some apples, potatoes and a bottle of water.",
    "The doctor said that he should rest for another week.",
    "What is the best way to travel across the country in winter?",
    "Our company will open a second office next year.",
    "He read the whole newspaper while he waited for the train.",
    "Tell me a story about a little girl who lives on an island.",
    "The library is closed on Sunday, but the museum is open.",
    "They were looking for a quiet place to have dinner together.",
    "This question is much more difficult than I expected.",
    "Thank you for your message, and I hope to see you soon.",
    "The teacher asked everyone to finish the project by Friday.",
)


@cache
def synthesize_speech(text, voice="en-us", words_a_minute=150):
    """The samples of a text, as the model takes them."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "speech.wav")
        subprocess.run(["espeak-ng", "-v", voice, "-s", str(words_a_minute), "-w", path, text], check=True)
        return read(path)


def read(path):
    with closing(AudioFile(path)) as audio:
        return np.concatenate(list(audio.blocks()))


def silence(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


def words(text):
    return re.findall(r"\w+", text.lower())


def count_word_errors(heard, said):
    """How many words must be added, dropped or replaced to turn one text into the other."""
    said = words(said)
    costs = list(range(len(said) + 1))
    for word in words(heard):
        above, costs = costs, [costs[0] + 1]
        for index, wanted in enumerate(said):
            costs.append(min(above[index] + (word != wanted), above[index + 1] + 1, costs[-1] + 1))
    return costs[-1]
