"""Chunks fit the embedding model, and lose nothing."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from parlour.documents.chunking import MAX_CHUNK_CHARACTERS, split_document
from parlour.documents.loaders.tables import build_table_section
from parlour.documents.records import Document, Section
from tests.app.documents.samples import FakeEmbedder, make_filler_text

count_tokens = FakeEmbedder().count_tokens


def split_text(*sections, limit=40, count_tokens=count_tokens):
    return list(split_document(Document(Path("a"), sections), count_tokens, limit))


@given(st.lists(st.tuples(st.sampled_from([" ", ". ", "\n", "\n\n", "。", ",", " " * 3000]), st.integers(1, 60))))
def test_every_character_is_in_a_chunk_that_fits(parts):
    unique = (chr(code) for code in range(0x4E00, 0x9FFF))
    text = "".join("".join(next(unique) for _ in range(length)) + gap for gap, length in parts)
    chunks = [chunk.text for chunk in split_text(Section(text))]
    assert all(count_tokens(chunk) <= 40 and chunk.strip() and chunk in text for chunk in chunks)
    assert set("".join(text.split())) <= set("".join(chunks))


def test_chunks_hold_whole_sentences_and_overlap():
    first, second, *_ = split_text(Section(make_filler_text(20)))
    assert (first.text, second.text) == (make_filler_text(4), make_filler_text(4, start=3))


def test_a_chunk_ends_with_its_paragraph_or_page():
    chunks = split_text(
        Section(f"{make_filler_text(3)}\n\n{make_filler_text(2, 3)}", page=1), Section(make_filler_text(1, 5), page=3)
    )
    assert [(each.page, each.text) for each in chunks] == [
        (1, make_filler_text(3)),
        (1, make_filler_text(2, 3)),
        (3, make_filler_text(1, 5)),
    ]


def test_every_chunk_of_a_table_has_its_column_names():
    chunks = split_text(build_table_section([["wood", "note"], *([f"Oak {row}", "Dry. Sold."] for row in range(30))]))
    assert len(chunks) > 5
    assert all(each.text.startswith("wood, note\nOak") and each.text.endswith("Sold.") for each in chunks)
    assert all(count_tokens(each.text) <= 40 for each in chunks)


def test_text_that_the_tokenizer_does_not_know_is_still_cut():
    chunks = split_text(Section("x" * 50_000), count_tokens=lambda text: 1)
    assert max(len(each.text) for each in chunks) <= MAX_CHUNK_CHARACTERS
