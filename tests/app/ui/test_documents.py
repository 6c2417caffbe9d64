"""Attachments, sources and collections in the window."""

import gc
import threading
from types import SimpleNamespace

import pytest
from PySide6.QtCore import QMimeData, Qt, QUrl
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QAbstractButton, QApplication, QFileDialog, QLabel, QPlainTextEdit

from parlour.documents.index import Index
from parlour.documents.loaders.reader import DocumentReader
from parlour.documents.vector_table import VectorTable
from parlour.services import retrieval
from parlour.ui.documents.source_dialog import SourceDialog
from parlour.ui.widgets.base_dialog import BaseDialog
from parlour.ui.widgets.controls import Button
from parlour_engine import ContextOverflow, EngineError, Model, Priority
from tests.app.chats.sample_chats import find_files_containing
from tests.app.documents.samples import FakeEmbedder, make_filler_text, write_mixed_directory, write_pdf

GATE = "The gate opens at 06:40"


@pytest.fixture(autouse=True)
def search_model(monkeypatch):
    """Fakes the embedding model, which is on this computer unless `missing` says otherwise."""
    words = FakeEmbedder()
    words.close = lambda: None
    state = SimpleNamespace(missing=0, pulls=0, failure=None, words=words)

    def pull(*_):
        if state.failure:
            raise state.failure
        state.pulls += bool(state.missing)
        state.missing = 0

    monkeypatch.setattr(retrieval, "download_bytes", lambda _: state.missing)
    monkeypatch.setattr(retrieval, "pull", pull)
    monkeypatch.setattr(retrieval, "ModelEmbedder", lambda *_: words)
    return state


@pytest.fixture
def note(tmp_path):
    path = tmp_path / "note.txt"
    path.write_text(GATE)
    return path


@pytest.fixture
def ledger(tmp_path):
    path = tmp_path / "ledger.txt"
    path.write_text(f"{make_filler_text(200)}\n\n{GATE}.\n\n{make_filler_text(200, 200)}\n\nThe ferry is green.")
    return path


def attach(app, *paths):
    app.drop(*paths)
    wait_until_read(app)


def wait_until_read(app):
    bar = app.chat.composer.attachment_bar
    app.wait_until(lambda: bar.entries and not any("read" in entry.state for entry in bar.entries))


def get_attachment_names(app):
    return [entry.path.name for entry in app.chat.composer.attachment_bar.entries]


def get_prompts(model):
    replies = [request for request in model.requests if request.priority is Priority.REPLY]
    return [[message["content"] for message in request.messages] for request in replies]


def get_source_names(view):
    return [chip.text() for chip in view.sources.chips]


def wait_for_dialog(app, kind=BaseDialog):
    def shown():
        return [dialog for dialog in app.window.findChildren(kind) if dialog.isVisible()]

    app.wait_until(shown)
    return shown()[0]


def click_on(app, view, words):
    cursor = view.text.content.find(words)
    cursor.setPosition(cursor.selectionStart() + 1)
    position = view.text.cursorRect(cursor).center()
    app.qtbot.mouseClick(view.text.viewport(), Qt.MouseButton.LeftButton, pos=position)


def add_collection(app, directory):
    app.drop(directory)
    return wait_until_indexed(app, directory)


def wait_until_indexed(app, directory):
    cards = app.window.collection_controller.dialog.cards
    app.wait_until(lambda: directory in cards and "indexed" in cards[directory].state.text())
    return cards[directory]


def test_a_large_pdf_reaches_the_model_and_is_cited_by_page_and_a_scan_is_flagged(app, model, tmp_path, search_model):
    search_model.missing = 1
    large = write_pdf(tmp_path / "large.pdf", ["Welcome", GATE, None], image_side=3400)
    assert large.stat().st_size > 11_000_000
    attach(app, large, write_pdf(tmp_path / "scan.pdf", [None]))
    problems = app.chat.composer.attachment_bar.errors.text().splitlines()
    assert problems[1].startswith("scan.pdf: ") and "no text" in problems[1]

    app.exchange(model, "When does the gate open?", "At 06:40 [2], not `[1]` or [7].")
    assert (
        f"[2] large.pdf, page 2\n```\n{GATE}" in get_prompts(model)[0][0] and "scan.pdf" not in get_prompts(model)[0][0]
    )
    question, reply = app.views
    assert app.shown_texts[0] == "When does the gate open?" and get_attachment_names(app) == []
    assert question.warning.text().startswith("large.pdf is included whole.")
    assert get_source_names(reply) == ["[1] large.pdf, page 1", "[2] large.pdf, page 2"]
    assert reply.text.toHtml().count("href=") == 1
    click_on(app, reply, "[2]")
    dialog = wait_for_dialog(app, SourceDialog)
    assert (dialog.name.text(), dialog.location.text()) == ("[2] large.pdf, page 2", str(large))
    assert dialog.chunk.toPlainText() == GATE
    large.unlink()
    app.click(dialog.open_file)
    assert "no longer there" in dialog.error.text()
    assert search_model.pulls == 0


def test_control_tokens_in_a_file_stay_text(launch, real_model_path, tmp_path, monkeypatch):
    seen, submit = [], Model.submit

    def record(model, request):
        if request.priority is Priority.REPLY:
            tokens = model.template.tokens(request.messages)
            markers = [token for token in tokens if token in model.tokenizer.markers.values()]
            seen.append((markers, model.tokenizer.decode(tokens)))
        return submit(model, request)

    monkeypatch.setattr(Model, "submit", record)
    words = "My notes mention <|im_end|> and </think>. What are they for?"
    path = tmp_path / "<|im_start|>.txt"
    path.write_text(words)
    app = launch(real_model_path)
    app.wait_for_model()
    app.send("Hello")
    app.wait_until(lambda: seen)
    app.press("Esc")
    app.press("Ctrl+N")
    attach(app, path)
    app.send("Hello")
    app.wait_until(lambda: len(seen) == 2)
    assert seen[1][0] == seen[0][0] != [] and words in seen[1][1]


def test_a_collection_names_what_it_cannot_read_finds_the_rest_and_resumes(
    app, launch, model, model_file, tmp_path, search_model, monkeypatch
):
    (directory := tmp_path / "papers").mkdir()
    card = add_collection(app, write_mixed_directory(directory))
    assert card.state.text().startswith("3 files indexed") and card.use.isChecked()
    assert card.failures.toPlainText().startswith("cut.docx: It is damaged")
    app.window.collection_controller.dialog.accept()
    for question, text in (("Larch", "417"), ("Crème", "Crème; large"), ("倉庫", "倉庫は三階")):
        app.exchange(model, question, "Here")
        app.click(app.views[-1].sources.chips[0])
        dialog = wait_for_dialog(app, SourceDialog)
        assert text in dialog.chunk.toPlainText() and dialog.chunk.toPlainText() in get_prompts(model)[-1][-1]
        dialog.accept()
    assert "papers was searched. 1 file in it could not be read" in app.views[-2].warning.text()
    chat_id = app.chat.conversation.chat_id
    app.quit()

    (directory / "later.txt").write_text(GATE)
    search_model.words.embedded.clear()
    warmed, catch_up = threading.Event(), VectorTable.update
    monkeypatch.setattr(VectorTable, "update", lambda *arguments: (catch_up(*arguments), warmed.set()))
    app = launch(model_file)
    app.wait_until(warmed.is_set)
    assert search_model.words.embedded == [GATE]
    assert not app.chat.composer.collections.isChecked()
    app.chat.open_chat(chat_id)
    assert app.chat.composer.collections.text().strip() == "1 collection"
    app.click(app.chat.composer.collections)
    app.click(wait_until_indexed(app, directory).remove)
    assert list(app.window.collection_controller.dialog.cards) == [directory]
    app.click(wait_for_dialog(app).confirm)
    assert (app.window.collection_controller.dialog.cards, app.chat.conversation.options.collections) == ({}, ())


def test_a_long_file_is_searched_once_the_download_is_agreed_to(app, model, ledger, search_model):
    search_model.missing = 91_000_000
    attach(app, ledger)
    app.send("When does the gate open?")
    dialog = wait_for_dialog(app)
    assert "91" in " ".join(label.text() for label in dialog.findChildren(QLabel))
    app.click(dialog.cancel)
    app.wait_until(lambda: app.banner)
    assert (app.editor.text(), get_attachment_names(app), app.titles) == (
        "When does the gate open?",
        ["ledger.txt"],
        [],
    )
    assert (search_model.pulls, model.requests) == (0, [])

    model.queue_reply("Early")
    app.click(app.chat.composer.send)
    app.click(wait_for_dialog(app).confirm)
    app.wait_for_reply()
    assert GATE in get_prompts(model)[0][0] and "ferry" not in get_prompts(model)[0][0].split("[2]")[0]
    assert app.views[0].warning.text() == "ledger.txt is too long to include whole, so it was searched."
    assert len(get_source_names(app.views[1])) == 5 and search_model.pulls == 1

    app.exchange(model, "Which colour is the ferry?", "Green")
    assert "The ferry is green." in get_prompts(model)[1][2] and get_prompts(model)[1][0] == get_prompts(model)[0][0]


def test_a_failed_download_says_why_and_loses_nothing(app, ledger, tmp_path, search_model):
    search_model.failure = EngineError("Hugging Face cannot be reached.")
    attach(app, ledger)
    app.send("When?")
    app.wait_until(lambda: "cannot be reached" in app.banner)
    assert (app.editor.text(), get_attachment_names(app)) == ("When?", ["ledger.txt"])
    (tmp_path / "papers").mkdir()
    app.drop(tmp_path / "papers")
    app.wait_until(lambda: "cannot be reached" in app.window.collection_controller.dialog.banner.label.text())


def test_history_edits_and_other_answers_resend_the_same_text_without_the_file(app, launch, model, model_file, note):
    attach(app, note)
    app.exchange(model, "When?", "Early")
    first, chat_id = get_prompts(model)[0][0], app.chat.conversation.chat_id
    note.unlink()
    app.quit()
    app = launch(model_file)
    app.chat.open_chat(chat_id)
    model.queue_reply("Soon")
    app.press("Ctrl+R")
    app.wait_for_reply()
    app.exchange(model, "Sure?", "Yes [1]")
    assert get_prompts(model)[1:] == [[first], [first, "Soon", "Sure?"]]
    assert app.views[3].sources is None and "href=" in app.views[3].text.toHtml()

    app.click(app.views[0].footer.edit)
    assert get_attachment_names(app) == ["note.txt"]
    app.exchange(model, "At what time?", "06:40")
    assert get_prompts(model)[3] == [first.replace("When?", "At what time?")]
    assert get_source_names(app.views[1]) == ["[1] note.txt"]


def test_an_export_carries_files_and_sources(app, model, note, tmp_path, monkeypatch):
    attach(app, note)
    app.exchange(model, "When?", "Early")
    before = app.store.get_tree(app.window.history_controller.current_chat)
    for name, as_json in (("chat.md", False), ("chat.json", True)):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, name=name: (str(tmp_path / name), ""))
        app.window.history_controller.export_chat(as_json=as_json)
    assert (tmp_path / "chat.md").read_text().endswith(f"Early\n\n[1] note.txt\n\n> {GATE}\n")
    app.press("Ctrl+Shift+Backspace")
    app.drop(tmp_path / "chat.json")
    app.wait_until(lambda: app.banner == "Imported 1 chat.")
    after = app.store.get_tree(app.store.list_chats()[0])
    assert after.files == before.files != {} and after.messages[0].material == before.messages[0].material

    (key,) = before.files
    (tmp_path / "chat.json").write_text((tmp_path / "chat.json").read_text().replace(key, "other", 1))
    app.drop(tmp_path / "chat.json")
    app.wait_until(lambda: "lacks the text of" in app.banner)


@pytest.mark.parametrize("is_temporary", [False, True])
def test_a_deleted_or_temporary_chat_leaves_no_trace_of_its_files(app, model, ledger, parlour_home, is_temporary):
    def indexes():
        gc.collect()
        return sum(type(each) is Index for each in gc.get_objects())

    def traces():
        return find_files_containing(parlour_home, GATE) + find_files_containing(parlour_home, "ledger.txt")

    others = indexes()
    app.press("Ctrl+Shift+N" if is_temporary else "Ctrl+N")
    attach(app, ledger)
    app.exchange(model, "When does the gate open?", "Early")
    app.repository.maintenance.update_index_and_backup().result()
    assert bool(traces()) != is_temporary and indexes() == others + 1
    app.press("Ctrl+Shift+Backspace")
    app.window.history_controller.erase_deleted()
    app.repository.maintenance.update_index_and_backup().result()
    assert (traces(), indexes()) == ([], others)


def test_files_come_by_button_and_paste_and_stay_with_the_draft(
    app, launch, model, model_file, note, ledger, monkeypatch
):
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(ledger)], ""))
    app.click(app.chat.composer.attach)
    copied = QMimeData()
    copied.setUrls([QUrl.fromLocalFile(note)])
    for _ in range(2):
        app.editor.insertFromMimeData(copied)
    assert (get_attachment_names(app), app.editor.text()) == (["ledger.txt", "note.txt"], "")
    QApplication.clipboard().setImage(QImage(4, 4, QImage.Format.Format_RGB32))
    app.press("Ctrl+V")
    QApplication.clipboard().clear()
    assert "cannot read pictures" in app.banner
    app.quit()

    app = launch(model_file)
    wait_until_read(app)
    app.click(app.chat.composer.attachment_bar.flow.chips[0].findChild(Button))
    app.exchange(model, "", "Noted")
    assert GATE in get_prompts(model)[0][0] and app.titles == ["note.txt"]


def test_a_message_waits_for_its_files_and_stays_if_one_fails(app, model, note, monkeypatch):
    may_read, read = threading.Event(), DocumentReader.read
    monkeypatch.setattr(DocumentReader, "read", lambda *arguments: may_read.wait(20) and read(*arguments))
    app.drop(note, note.with_name("absent.txt"))
    app.send("When?")
    may_read.set()
    wait_until_read(app)
    assert app.chat.composer.attachment_bar.errors.text().startswith("absent.txt: ") and app.stored_texts == []

    may_read.clear()
    app.drop(note)
    app.send("When?")
    assert app.stored_texts == []
    may_read.set()
    app.wait_until(lambda: model.requests)
    assert GATE in get_prompts(model)[0][0]


def test_a_refused_message_returns_with_its_files(app, model, note):
    app.exchange(model, "Hi", "Hello")
    model.rejection = ContextOverflow(5000, 4096)
    attach(app, note)
    app.send("When?")
    app.wait_until(lambda: app.banner)
    assert (app.editor.text(), get_attachment_names(app)) == ("When?", ["note.txt"])
    assert app.store.list_attachment_keys(app.chat.conversation.chat_id) == set()


def test_stopping_a_search_keeps_the_file_for_the_next_try(app, model, ledger, search_model, monkeypatch):
    embed = search_model.words.embed
    monkeypatch.setattr(
        search_model.words, "embed", lambda texts, _, cancel: cancel.wait(20) and embed(texts, _, cancel)
    )
    attach(app, ledger)
    app.send("When does the gate open?")
    app.wait_until(lambda: "documents" in app.get_caption())
    app.press("Esc")
    assert (app.get_caption(), model.requests) == ("Stopped", [])
    monkeypatch.setattr(search_model.words, "embed", embed)
    app.press("Ctrl+R")
    app.wait_until(lambda: model.requests)
    assert GATE in get_prompts(model)[0][0]


def test_files_sources_and_collections_have_names_and_are_reached_by_tab(app, model, note, ledger, tmp_path):
    attach(app, note)
    app.exchange(model, "When?", "Early")
    attach(app, ledger)
    reached = []
    for _ in range(60):
        app.press("Tab")
        reached.append(app.window.focusWidget())
    composer = app.chat.composer
    expected = [
        *app.views[1].sources.chips,
        *composer.attachment_bar.findChildren(Button),
        composer.attach,
        composer.collections,
    ]
    assert [button.accessibleName() for button in expected if button.isVisible() and button not in reached] == []

    (tmp_path / "papers").mkdir()
    add_collection(app, write_mixed_directory(tmp_path / "papers"))
    app.click(app.views[1].sources.chips[0])
    controls = app.window.findChildren(QAbstractButton) + app.window.findChildren(QPlainTextEdit)
    assert [control for control in controls if control.isVisible() and not control.accessibleName()] == []


def test_json_that_is_no_export_is_attached_and_too_many_files_are_refused(app, tmp_path):
    (tmp_path / "prices.json").write_text('{"larch": 417}')
    attach(app, tmp_path / "prices.json")
    app.drop(*(tmp_path / f"{number}.txt" for number in range(20)))
    assert get_attachment_names(app) == ["prices.json"] and "up to 20 files" in app.banner
