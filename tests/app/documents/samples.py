"""Writes sample documents, and fakes the embedding model and failing readers."""

import os
import re
import signal
import time
import zlib

import docx
import numpy as np

from parlour.documents.loaders.formats import read_document
from parlour.utils.tasks import raise_if_cancelled


class FakeEmbedder:
    """An embedder whose vectors count English words. Like a real one, it knows nothing of other scripts."""

    fingerprint = "words"
    max_tokens = 60

    def __init__(self):
        self.embedded = []

    def count_tokens(self, text):
        return len(re.findall(r"\w{1,8}|\S", text, re.ASCII))

    def embed(self, texts, background=False, cancel=None):
        raise_if_cancelled(cancel)
        self.embedded += texts
        vectors = np.full((len(texts), 256), 1e-3, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall("[a-z]+", text.lower().replace("automobile", "car")):
                vector[zlib.crc32(word.encode()) % len(vector)] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def make_filler_text(sentences, start=0):
    return " ".join(f"Entry {number} of the ledger was checked twice." for number in range(start, start + sentences))


def write_pdf(path, pages, image_side=4, trailer=b""):
    """A page is its text, whose lines are drawn one below another, or None for an image."""
    pixels = np.random.default_rng(0).bytes(image_side**2)
    image = b"/Subtype/Image/Width %d/Height %d/ColorSpace/DeviceGray/BitsPerComponent 8" % (image_side, image_side)
    kids = b" ".join(b"%d 0 R" % (5 + 2 * index) for index in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(pages), kids),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        _stream(pixels, image),
    ]
    for text in pages:
        lines = b"".join(b"(%s)'" % line.encode() for line in (text or "").splitlines())
        drawing = b"q 99 0 0 99 9 9 cm /I Do Q" if text is None else b"BT /F 9 Tf 11 TL 20 780 Td %s ET" % lines
        page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F 3 0 R>>/XObject<</I 4 0 R>>>>"
        objects += [page + b"/Contents %d 0 R>>" % (len(objects) + 2), _stream(drawing)]
    data, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    ending = b"trailer<</Size %d/Root 1 0 R%s>>\nstartxref\n%d\n%%%%EOF" % (len(objects) + 1, trailer, len(data))
    path.write_bytes(data + table + ending)
    return path


def _stream(data, entries=b""):
    return b"<<%s/Length %d>>\nstream\n%s\nendstream" % (entries, len(data), data)


def write_docx(path):
    document = docx.Document()
    document.add_paragraph("Timber in stock")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("Larch", "417"), strict=True):
        cell.text = text
    document.save(path)
    return path


def write_mixed_directory(directory):
    """Three files that can be read, and one that is cut off."""
    whole = write_docx(directory / "stock.docx").read_bytes()
    (directory / "cut.docx").write_bytes(whole[: len(whole) // 2])
    (directory / "prices.csv").write_bytes('item;price\r\n"Crème; large";3,50\r\n'.encode("cp1252"))
    (directory / "倉庫.txt").write_bytes("倉庫は三階".encode("utf-16"))
    return directory


def read_badly(path):
    """Does what the file's name says."""
    allocations = []
    if path.stem == "crash":
        os.kill(os.getpid(), signal.SIGTERM)
    while path.stem in ("endless", "greedy"):
        allocations.append(b"x" * 2**24 if path.stem == "greedy" else None)
        time.sleep(0.02)
    return read_document(path)
