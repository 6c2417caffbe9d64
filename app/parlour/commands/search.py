"""`parlour search`: prints the chunks of some documents that best match a query."""

import json
import os
import re
import sys
import textwrap
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

from parlour.commands.progress_line import ProgressLine
from parlour.documents.embedder import DEFAULT_EMBEDDING_MODEL, ModelEmbedder
from parlour.documents.index import Index
from parlour.documents.index_files import delete_unused_indexes, open_index
from parlour.documents.indexing import Indexer
from parlour.documents.loaders.reader import DocumentReader
from parlour.documents.records import Chunk
from parlour.documents.retrieval import search_chunks
from parlour.engine_thread import EngineThread
from parlour.library.resolve import resolve_model
from parlour.utils.errors import CommandError

_TERMINAL_CODES = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


def run(options: Namespace) -> None:
    """Index what has changed, list what is left out on standard error, and print the best chunks first."""
    if not options.query.strip():
        raise CommandError("There is nothing to search for. Give some words as QUERY.")
    for path in options.paths:
        if not os.path.exists(path):  # noqa: PTH110  (never raises)
            raise CommandError(f"There is no file or folder {path}. Check the path.")
    with ExitStack() as stack:
        line = stack.enter_context(ProgressLine())
        model = resolve_model(options.model or DEFAULT_EMBEDDING_MODEL, line)
        engine = stack.enter_context(closing(EngineThread()))
        embedder = stack.enter_context(closing(ModelEmbedder(model, engine)))
        reader = stack.enter_context(DocumentReader())
        delete_unused_indexes()
        roots = dict.fromkeys(map(_resolve_root, options.paths))
        # A shell's pattern may name more files than can be open, and a word is rare only among all of them together.
        loose_files = stack.enter_context(closing(Index()))
        indexes = [loose_files]
        for root in roots:
            index = stack.enter_context(closing(open_index(root, embedder)))
            failures = Indexer(embedder, line).update_index(index, root, reader)
            if root.is_dir() or len(roots) == 1:
                indexes.append(index)
            else:
                index.copy_to(loose_files)
                index.close()
            line.clear()
            for failure in failures:
                print(
                    _replace_control_characters(f"{'Partly read' if failure.is_partial else 'Not read'}: {failure}"),
                    file=sys.stderr,
                )
        chunks = search_chunks(options.query, indexes, embedder, options.count)
    if not chunks:
        raise CommandError("There is no text to search. Give PDF, docx, xlsx, CSV, HTML or text files.")
    if options.json:
        print(json.dumps([_to_json(chunk) for chunk in chunks]))
    else:
        print(
            "\n\n".join(
                _replace_control_characters(_format_chunk(number, chunk)) for number, chunk in enumerate(chunks, 1)
            )
        )


def _resolve_root(argument: str) -> Path:
    """A link to a file keeps its name, whose extension says how to read it."""
    path = Path(argument)
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _to_json(chunk: Chunk) -> dict[str, object]:
    return {"text": chunk.text, "path": str(chunk.path), "page": chunk.page, "score": round(chunk.score, 4)}


def _format_chunk(number: int, chunk: Chunk) -> str:
    page = "" if chunk.page is None else f", page {chunk.page}"
    return f"[{number}] {chunk.path}{page} (score {chunk.score:.2f})\n{textwrap.indent(chunk.text, '    ')}"


def _replace_control_characters(text: str) -> str:
    return _TERMINAL_CODES.sub("\ufffd", text)
