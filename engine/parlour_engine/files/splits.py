"""Finds the parts of a split GGUF model, and checks that they belong together."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from parlour_engine.errors import EngineError

# Reading headers takes numpy, which those who ask only about names need not wait for.
if TYPE_CHECKING:
    from parlour_engine.files.gguf_header import Header, TensorInfo

MAX_PARTS = 1024

_PART_NAME = re.compile(
    r"(?P<prefix>.*)-(?P<number>[0-9]{5})(?P<ending>-of-(?P<count>[0-9]{5})\.gguf)", re.IGNORECASE | re.DOTALL
)


def first_part(path: Path) -> Path:
    """The first part of the model, going by the name alone. A file that is not named as a part is its own first."""
    name = _PART_NAME.fullmatch(path.name)
    return _sibling(path, name, 1) if name else path


def part_paths(path: Path) -> list[Path]:
    """Every part of the model, going by the name alone."""
    name = _PART_NAME.fullmatch(path.name)
    if name is None or not 0 < int(name["number"]) <= int(name["count"]) <= MAX_PARTS:
        return [path]
    return [_sibling(path, name, number) for number in range(1, int(name["count"]) + 1)]


def read_parts(chosen: Header) -> list[Header]:
    """The headers of all parts of the model that `chosen` belongs to, in order."""
    from parlour_engine.files.gguf_header import MAX_TENSORS, read_header
    from parlour_engine.files.header_cursor import damaged

    count = chosen.metadata.integer("split.count", 1)
    if count in (0, 1):  # a file that was merged from parts says 0
        return [chosen]
    if not 0 < count <= MAX_PARTS:
        raise chosen.metadata.invalid("split.count", f"between 1 and {MAX_PARTS:,}")
    index = chosen.metadata.integer("split.no")
    if not 0 <= index < count:
        raise chosen.metadata.invalid("split.no", f"between 0 and {count - 1}")
    paths = part_paths(chosen.path)
    if len(paths) != count or paths[index] != chosen.path:
        raise EngineError(
            f"{chosen.path} is part {index + 1} of {count} of a model, and the others are found by its name. "
            f"Give it back its ending, -{index + 1:05}-of-{count:05}.gguf, and keep all parts in one folder."
        )
    if missing := [path for path in paths if not os.path.exists(path)]:  # noqa: PTH110  (never raises)
        others = f", and so are {len(missing) - 1} more" if len(missing) > 1 else ""
        raise EngineError(
            f"{missing[0]}, part {paths.index(missing[0]) + 1} of {count} of the model, is missing{others}. "
            "Download every part into the same folder."
        )

    total = chosen.metadata.integer("split.tensors.count")
    if not 0 <= total <= MAX_TENSORS:
        raise chosen.metadata.invalid("split.tensors.count", f"between 0 and {MAX_TENSORS:,}")
    parts = []
    found = 0
    for position, path in enumerate(paths):
        part = chosen if position == index else read_header(path)
        claims = [part.metadata.integer(key, None) for key in ("split.no", "split.count", "split.tensors.count")]
        found += len(part.tensors)
        if claims != [position, count, total] or found > total:
            raise EngineError(
                f"{path} is not part {position + 1} of the same model as {chosen.path.name}. "
                "Download all parts again, from one place."
            )
        parts.append(part)
    if found != total:
        raise damaged(paths[0], f"its parts hold {found:,} tensors, and should hold {total:,}")
    return parts


def join_tensors(parts: Sequence[Header]) -> dict[str, TensorInfo]:
    """The tensors of all parts, none of which may repeat a name."""
    from parlour_engine.files.header_cursor import damaged

    tensors: dict[str, TensorInfo] = {}
    for part in parts:
        for name, tensor in part.tensors.items():
            if name in tensors:
                raise damaged(part.path, f"the tensor {name} is also in {tensors[name].path.name}")
            tensors[name] = tensor
    return tensors


def _sibling(path: Path, name: re.Match[str], number: int) -> Path:
    return path.with_name(f"{name['prefix']}-{number:05}{name['ending']}")
