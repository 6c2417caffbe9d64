"""What the transcript makes of a model's Markdown."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices, Qt, QTextCursor, QTextDocumentFragment
from PySide6.QtWidgets import QApplication, QFileDialog

from parlour.chats.repository import NEW_CHAT_ID
from parlour.ui import theme
from parlour.ui.markdown.blocks import Block, BlockKind, Span, Style
from parlour.ui.markdown.formats import get_char_format
from parlour.ui.markdown.message_text import MessageText
from parlour.ui.markdown.parser import MarkdownParser
from tests.app.fake_model import END
from tests.app.ui.driver import capture_appearance

SAMPLE = '''```python
def f():
    """One

    two"""
    return 1  # 🦦 one
```
# Heading
Some *text* with `code`\r
and [a link](https://example.org).

1. one
   - inner

1. two
1. three
1. four

> quoted

| a | b |
|---|--:|
| 1 | $x$ |
| 3 | 4 |
| 5 | 6 |
| 7 | 8 |

$$
a
- b
$$

---
Title
=====
End.'''
PIECES = [
    "```\n",
    "  ```\n",
    "a\n",
    "\n",
    "- x\n",
    "1. y\n",
    "  z\n",
    "> ",
    "|a|b|\n",
    "|-|-|\n",
    "$$\n",
    "# h\n",
    "    c\n",
]


def parse_spans(text):
    return [span for block in MarkdownParser().parse(text) for span in block.spans]


def parse_formulas(text):
    return [span.text for span in parse_spans(text) if Style.FORMULA in span.style]


@pytest.fixture
def new_view(qtbot, themed):
    views = []

    def create(text):
        views.append(view := MessageText("Reply"))
        qtbot.addWidget(view)
        view.show_text(text)
        qtbot.waitUntil(lambda: not view.is_busy, timeout=20_000)
        return view

    return create


def test_emphasis_and_code_are_styled():
    assert parse_spans("**a *b*** `<c>`") == [
        Span("a ", Style.BOLD),
        Span("b", Style.BOLD | Style.ITALIC),
        Span(" "),
        Span("<c>", Style.CODE),
    ]


def test_lists_keep_their_numbers_and_depth():
    blocks = MarkdownParser().parse("3. a\n   - b\n4. c")
    assert [(block.marker, block.list_depth) for block in blocks] == [("3.", 1), ("◦", 2), ("4.", 1)]


@pytest.mark.parametrize("text", [r"a \(x_1*y_1*z\) b", "a $x_1*y_1*z$.", r"\[x_1*y_1*z\]", "a\n$$\nx_1*y_1*z\n$$\nb"])
def test_every_usual_delimiter_makes_a_formula(text):
    assert parse_formulas(text) == ["x_1*y_1*z"]


@pytest.mark.parametrize("text", ["$4 and $7", "$5-$10", "US$5 or US$6", "4$ or 7$", "$HOME/$USER", "a*b*c", "2**3**4"])
def test_prices_variables_and_products_stay_as_they_are(text):
    assert parse_spans(text) == [Span(text)]


@pytest.mark.parametrize("latex", [r"\frac{", r"\hspace{9999999em}a", "{" * 50 + "a" + "}" * 50])
def test_a_formula_that_cannot_be_drawn_shows_its_source(new_view, latex):
    assert new_view(rf"\({latex}\)").toPlainText() == latex


def test_a_selection_is_copied_as_text_with_its_formulas(new_view):
    view = new_view("So $a^2$\N{NO-BREAK SPACE}and $b$.\n\nEnd")
    view.selectAll()
    assert view.createMimeDataFromSelection().text() == "So \\(a^2\\)\N{NO-BREAK SPACE}and \\(b\\).\nEnd"


def test_code_is_coloured_by_its_language(new_view):
    content = new_view('```python\nx = "🦦" if y else 1\n```').content
    colours = [
        (part.start, part.length, part.format.foreground().color().name())
        for part in content.get_text_block(1).layout().formats()
    ]
    assert (9, 2, theme.get_colours().code_keyword) in colours


@pytest.mark.parametrize("target", ["https://example.org/a", "HTTP://example.org", "mailto:a@example.org"])
def test_web_and_mail_links_work(target):
    assert parse_spans(f"[x]({target})") == [Span("x", link=target)]


def test_a_bare_address_is_a_link_without_the_full_stop():
    address = "https://example.org/a_(b)?c=1"
    assert [span.link for span in parse_spans(f"(See {address}.)")] == [None, address, None]


@pytest.mark.parametrize("target", ["file:///notes.txt", "javascript:go()", "/notes.txt", "//host/a", "smb://host/a"])
def test_no_other_link_works(new_view, monkeypatch, target):
    assert not any(span.link for span in parse_spans(f"[x]({target}) ![y]({target}) <{target}>"))
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    new_view("").anchorClicked.emit(QUrl(target))
    assert opened == []


def test_html_and_images_are_shown_as_text(new_view):
    view = new_view('<img src="a.png"><b>x</b> ![a cat](https://example.org/cat.png)')
    assert view.toPlainText() == '<img src="a.png"><b>x</b> a cat'
    assert "<img" not in view.toHtml()


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), min_size=6, max_size=24).map("".join))
def test_parsing_as_the_text_grows_equals_parsing_it_whole(text):
    stream = MarkdownParser()
    for end in range(len(text)):
        stream.parse(text[:end])
    assert stream.parse(text) == MarkdownParser().parse(text)


@pytest.mark.parametrize(
    "text", [SAMPLE, "|a|b|\n|-|-|\n" + "|1|22|\n" * 45 + "\nEnd"], ids=["everything", "a long table"]
)
def test_a_streamed_reply_looks_the_same_as_a_reopened_one(new_view, qtbot, text):
    streamed = new_view("")
    for end in range(len(text) + 1):
        streamed.show_text(text[:end], is_growing=end < len(text))
        streamed.wrap_to_width(500)
        assert streamed.content.blocks == MarkdownParser().parse(text[:end])
    qtbot.waitUntil(lambda: not streamed.is_busy, timeout=20_000)
    assert capture_appearance(streamed) == capture_appearance(new_view(text))


def test_a_long_reply_is_written_in_slices_and_ends_whole(new_view):
    view = new_view("```python\n" + "x = 1\n" * 2000 + "```\nEnd")
    assert [block.kind for block in view.content.blocks].count(BlockKind.CODE_LINE) == 2000
    assert view.toPlainText().endswith("End") and view.content.get_text_block(2000).layout().formats()


@pytest.mark.parametrize(("start", "end", "selected"), [(0, 4, "Firs"), (6, 9, "Sec")])
def test_a_selection_survives_more_text(new_view, start, end, selected):
    view = new_view("First\n\nSec")
    cursor = view.textCursor()
    cursor.setPosition(start)
    cursor.setPosition(end, QTextCursor.MoveMode.KeepAnchor)
    view.setTextCursor(cursor)
    view.show_text("First\n\nSecond\n\nThird")
    assert view.textCursor().selectedText() == selected


def test_a_links_tooltip_shows_the_address_as_it_is(themed):
    link = "https://example.org&frasl;.example.com/&lt;"
    tip = get_char_format(Span("Here", link=link), Block(BlockKind.PLAIN_LINE), 10).toolTip()
    assert (QTextDocumentFragment.fromHtml(tip).toPlainText() if Qt.mightBeRichText(tip) else tip) == link


def test_a_wide_table_keeps_its_words_whole_and_scrolls_by_itself(new_view):
    view = new_view("Above\n\n" + "|Netherlands" * 9 + "|Last|\n" + "|-" * 10 + "|")
    view.resize(500, view.wrap_to_width(500))
    view.show()

    def get_x(word):
        found = view.content.find(word)
        assert found.block().layout().lineCount() == 1
        return view.cursorRect(found).x()

    above = get_x("Above")
    assert get_x("Netherlands") < 500 < get_x("Last")
    (bar,) = view.table_bars.values()
    assert view.cursorRect(view.content.find("Last")).bottom() < bar.y() <= view.height() - bar.height()
    bar.setValue(bar.maximum())
    assert 400 < get_x("Last") < 500 and get_x("Above") == above
    view.wrap_to_width(2000)
    assert not view.table_bars and get_x("Netherlands") > 0


def test_a_cell_may_break_its_line_as_html_does():
    (row,) = MarkdownParser().parse("|a<br>b `<br>`|\n|-|")
    assert [span.text for span in row.cells[0].spans] == ["a\N{LINE SEPARATOR}b ", "<br>"]


def test_tasks_have_boxes():
    blocks = MarkdownParser().parse("- [ ] a\n- [X] b\n- `[x] c`")
    assert [(block.marker[0], block.spans[0].text) for block in blocks] == [("☐", "a"), ("☑", "b"), ("•", "[x] c")]


def test_rendering_changes_no_text(app, model, tmp_path, monkeypatch):
    prices = "Tea is $4 and cake is $7; 2*3*4=24."
    code = 'print("Hi \\(guest)")\n\n\tvector<int> v;  '
    reply = f"{prices} \\(a^2+b^2\\)\n\n```swift\n{code}\n```"
    app.send("Go")
    for end, letter in enumerate(reply, start=1):
        model.queue_bytes(letter.encode())
        while len(app.chat.conversation.turns[1].message.text) < end:
            QApplication.processEvents()
        app.chat.transcript.refresh()
    model.feed.put(END)
    app.wait_for_reply()
    app.wait_until_drawn()
    text = app.views[1].text
    assert text.toPlainText() == f"{prices} \N{OBJECT REPLACEMENT CHARACTER}\n\n{code}"
    (copy,) = text.copy_buttons.values()
    app.click(copy)
    assert QApplication.clipboard().text() == code
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "chat.md"), ""))
    app.press("Ctrl+S")
    assert reply.encode() in (tmp_path / "chat.md").read_bytes()

    streamed = capture_appearance(text)
    app.chat.open_chat(NEW_CHAT_ID)
    app.open_listed("Go")
    app.wait_until_drawn()
    assert app.views[1].text is not text and capture_appearance(app.views[1].text) == streamed
