"""Prepares text and queries for keyword search. SQLite's FTS5 then folds case and accents, and stems English."""

import re
import unicodedata

MAX_QUERY_TERMS = 64

# Scripts without spaces between words, and Korean, whose words carry their particles.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\U00020000-\U0003ffff]+"
)
_BETWEEN_WORDS = re.compile("[\0-/:-@\\[-`{-\xa9\u2000-\u206f\u3000-\u3004\u3008-\u303f\ud800-\udfff]+")
# These are rare in documents, so they would count for much, yet they say nothing of a question's subject.
_QUESTION_WORDS = re.compile("what|which|who|whom|whose|when|where|why|how|do|does|did|can|should|i|me|my")


def segment_text(text: str) -> str:
    """Return `text` with each run of an unspaced script as its unigrams and bigrams."""
    return _UNSPACED.sub(
        lambda run: f" {' '.join(run[0])} {_join_bigrams(run[0])} ", unicodedata.normalize("NFKC", text)
    )


def build_query_terms(query: str) -> list[str]:
    """FTS5 strings, quoted so that nothing in them is an operator. Words joined by punctuation also form a phrase."""
    spaced = _UNSPACED.sub(
        lambda run: f" {_join_bigrams(run[0]) or run[0]} ", unicodedata.normalize("NFKC", query).lower()
    )
    found = []
    for token in spaced.split():
        words = _BETWEEN_WORDS.sub(" ", token).split()
        found += [*words, " ".join(words)]
    terms = [f'"{term}"' for term in dict.fromkeys(found) if term and not _QUESTION_WORDS.fullmatch(term)]
    del terms[MAX_QUERY_TERMS // 2 : -MAX_QUERY_TERMS // 2]  # a long message has its question at one end
    return terms


def _join_bigrams(run: str) -> str:
    return " ".join(run[start : start + 2] for start in range(len(run) - 1))
