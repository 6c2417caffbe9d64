"""Messages and drafts far longer than a screen."""

import pytest
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication, QWidget

from parlour.ui import theme
from parlour.ui.markdown import inlines
from parlour.ui.markdown.blocks import MAX_SEGMENT_CHARACTERS, PlainTextParser, Style
from parlour.ui.markdown.parser import MarkdownParser
from tests.app.fake_model import END

LONG_REPLY = "".join(f"Paragraph {number} has a few words in it.\n\n" for number in range(300))
LONG_LINES = {"words": "word " * 3000 + "end", "one word": "x" * 15_000}


def get_top_line(app):
    """The paragraph at the top edge of the transcript."""
    view = next(view for view in app.views if view.geometry().bottom() > 0)
    return view.text.cursorForPosition(view.text.mapFrom(view.parent(), view.parent().rect().topLeft())).block().text()


@pytest.mark.parametrize("line", LONG_LINES.values(), ids=LONG_LINES)
def test_a_very_long_line_is_drawn_in_pieces_and_copied_whole(app, line):
    for texts, index in (([line, "Yes"], 0), (["Hi", line], 1), (["Hi", f"```py\n{line}\nnext\n```"], 1)):
        app.open_new(texts)
        app.chat.transcript.highlight(["zebra"], index)
        text = app.views[index].text
        assert max(map(len, text.toPlainText().split("\n"))) <= MAX_SEGMENT_CHARACTERS + 1
        text.selectAll()
        assert line in text.createMimeDataFromSelection().text()
    app.click(text.copy_buttons[0])
    assert QApplication.clipboard().text() == f"{line}\nnext"


@pytest.mark.parametrize("stream", [MarkdownParser, PlainTextParser])
@pytest.mark.parametrize("text", ["a *b*\r\n" * 1500, "```\n" + ("y" * 5000 + "\nz\n") * 4 + "```\nEnd"], ids=len)
def test_long_lines_and_paragraphs_stream_to_what_they_are_whole(stream, text):
    growing = stream()
    for end in range(0, len(text), 997):
        growing.parse(text[:end])
    assert growing.parse(text) == stream().parse(text)


def test_a_growing_paragraph_has_only_its_last_piece_parsed_again(monkeypatch):
    text, stream, parsed = "**bold** and plain " * 1000, MarkdownParser(), []
    stream.parse(text)
    parse = inlines.INLINE_PARSER.parseInline
    monkeypatch.setattr(inlines.INLINE_PARSER, "parseInline", lambda source: parsed.append(source) or parse(source))
    blocks = stream.parse(text + "**more**")
    assert sum(map(len, parsed)) <= MAX_SEGMENT_CHARACTERS
    assert sum(span.style is Style.BOLD for block in blocks for span in block.spans) == 1001


def test_a_match_at_the_end_of_a_long_reply_is_brought_into_sight(app):
    app.open_new(["Hi", LONG_REPLY + "The zebra.", *["More", "Yes"] * 20])
    app.press("Ctrl+F")
    app.chat.find_bar.query.setText("zebra")
    app.wait_until_drawn()
    text = next(view.text for view in app.views if "zebra" in view.text.toPlainText())
    (match,) = text.extraSelections()
    assert text.visibleRegion().contains(text.cursorRect(match.cursor))


def test_matches_are_highlighted_in_the_part_of_a_reply_that_is_drawn_later(app):
    app.open_new(["Hi", LONG_REPLY + "The zebra."])
    app.chat.transcript.highlight(["zebra"])
    app.wait_until_drawn()
    assert [match.cursor.selectedText() for match in app.views[-1].text.extraSelections()] == ["zebra"]


def test_paging_up_into_a_long_reply_shows_its_end_first(app):
    app.open_new(["Hi", LONG_REPLY, *["More", "Yes"] * 12])
    numbers = []
    while len(numbers) < 3:
        app.chat.transcript.scroll_page(-1)
        app.wait_until_drawn()
        line = get_top_line(app)
        assert line != "Hi"
        numbers += [int(line.split()[1])] if line.startswith("Paragraph") else []
    assert 300 > numbers[0] > numbers[1] > numbers[2] > 220


def test_the_place_in_a_long_reply_outlives_a_change_of_theme(app, restore_theme):
    app.open_new(["Hi", LONG_REPLY, "More", "Yes"])
    app.wait_until_drawn()
    app.chat.transcript.scroll_page(-3)
    line, views = get_top_line(app), app.views
    theme.set_theme("dark", 100)
    app.wait_until(lambda: app.views != views)
    app.wait_until_drawn()
    assert get_top_line(app) == line


def test_the_message_box_grows_with_its_text_until_it_scrolls(app):
    heights = []
    for text in ("one", "one\ntwo", "word " * 60, "line\n" * 5000, ""):
        app.editor.setPlainText(text)
        QApplication.processEvents()
        heights.append(app.editor.height())
        assert (app.editor.verticalScrollBar().maximum() > 0) == text.startswith("line")
    assert heights[4] == heights[0] < heights[1] < heights[2] < heights[3] < app.window.height() / 2


def test_in_a_long_chat_no_key_is_lost_and_streaming_does_not_pull_the_view(app, model, qtbot):
    code = "```python\n" + "print(1)\n" * 40 + "```"
    texts = [code if number % 10 == 9 else f"Message {number}" for number in range(2000)]
    texts[1997] = "A long line of a very long reply. " * 10 + "\n\n"
    texts[1997] *= 80_000 // len(texts[1997])
    app.open_new(texts)
    bar = app.chat.transcript.verticalScrollBar()
    model.queue_bytes(b"line\n\n" * 40 + b"middle")
    app.send("Go on")
    app.wait_until(lambda: app.shown_texts[-1].endswith("middle"))
    assert bar.value() == bar.maximum()

    bar.setValue(bar.value() - 100)
    top, typed = app.views[-1].y(), "the quick brown fox"
    for letter in typed:
        model.queue_bytes(b"\n\nline")
        qtbot.keyClick(app.editor, letter)
        QApplication.processEvents()
    model.feed.put(END)
    app.wait_for_reply()
    assert (app.views[-1].y(), app.editor.text()) == (top, typed)

    while not any(text.startswith("A long line") for text in app.shown_texts):
        app.press("PgUp")
    below = app.views[1]
    top = below.y()
    app.wait_until_drawn()
    assert below.y() == top and len(app.shown_texts[0]) > 75_000
    bar.setValue(0)
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert (app.shown_texts[0], app.views[0].y()) == ("Message 0", 0)
    assert len(app.views) < 25 and len(app.chat.transcript.findChildren(QWidget)) < 600
