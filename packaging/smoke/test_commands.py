"""The commands, each of which needs files that a frozen build can lose."""

import json
import re
import shutil
import subprocess
import urllib.request

import docx
import openpyxl
import pytest
import soundfile

from tests.app.documents.samples import write_pdf

QUESTION = "What is the capital of France?"


def test_it_knows_its_version_and_its_catalogue(parlour):
    assert re.fullmatch(r"parlour \d+\.\d+\S*\n", parlour.output("--version"))
    assert "Qwen" in parlour.output("models", "--online")


def test_a_real_model_answers(parlour, model):
    assert "Paris" in parlour.output("ask", "-m", model("chat"), "--temperature=0", "--max-tokens=16", QUESTION)


def test_each_kind_of_document_is_read(parlour, model, tmp_path):
    (directory := tmp_path / "documents").mkdir()
    write_pdf(directory / "gate.pdf", ["Welcome", "The gate opens at 06:40"])
    letter = docx.Document()
    letter.add_paragraph("The larch is ninety years old")
    letter.save(directory / "letter.docx")
    book = openpyxl.Workbook()
    book.active.append(["Rowan", 417])
    book.save(directory / "trees.xlsx")
    (directory / "prices.csv").write_text('item;price\n"Crème brûlée; large";3,50\nCafé;2,10\n', encoding="cp1252")
    (directory / "page.html").write_text("<p>The ferry leaves at noon</p>")
    found = json.loads(parlour.output("search", "gate", directory, "-m", model("embedding"), "-k", "20", "--json"))
    assert [chunk["page"] for chunk in found if "06:40" in chunk["text"]] == [2]
    for words in ("ninety years", "Rowan", "Crème brûlée", "ferry leaves"):
        assert any(words in chunk["text"] for chunk in found), words


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng makes the speech")
def test_speech_in_a_file_is_transcribed(parlour, model, tmp_path):
    sentence = "How many people live in the largest city in the world?"
    subprocess.run(["espeak-ng", "-ven-us", "-s150", "-w", tmp_path / "a.wav", sentence], check=True)
    soundfile.write(tmp_path / "a.flac", *soundfile.read(tmp_path / "a.wav"))
    assert "largest city" in parlour.output("transcribe", tmp_path / "a.flac", "-m", model("speech"), "--language=en")


def test_the_server_answers_in_a_schema(parlour, model):
    schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}
    body = {
        "model": "chat",
        "messages": [{"role": "user", "content": QUESTION}],
        "temperature": 0,
        "max_tokens": 40,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema | {"additionalProperties": False}},
        },
    }
    with parlour.running("serve", "-m", model("chat"), "--port=0") as server:
        address = re.search(r"http://127\.0\.0\.1:\d+/v1", server.stdout.readline())[0]
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{address}/chat/completions", json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=120) as response:
            reply = json.load(response)["choices"][0]["message"]["content"]
    assert json.loads(reply) in ({"sure": True}, {"sure": False})
