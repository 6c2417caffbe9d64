"""How chats are named."""

import pytest

from parlour.chats.records import make_provisional_title
from parlour.services.titles import parse_title
from parlour_engine import FinishReason, Summary


def test_the_first_words_fit_one_short_line():
    assert make_provisional_title(" Plan a\npicnic ") == "Plan a picnic"
    assert make_provisional_title("remarkable " * 9) == "remarkable remarkable remarkable remarkable…"


@pytest.mark.parametrize(
    ("answer", "reason", "title"),
    [
        ('Title: "Picnic plans"\n', FinishReason.STOP, "Picnic plans"),
        ("", FinishReason.STOP, None),
        ("Sure!\nHere is one", FinishReason.STOP, None),
        ("To plan a picnic, first", FinishReason.LENGTH, None),
    ],
)
def test_only_a_short_finished_line_becomes_the_title(answer, reason, title):
    assert parse_title(Summary(answer, reason, 1, 0, 1, 0, 0)) == title
