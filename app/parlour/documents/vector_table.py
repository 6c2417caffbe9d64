"""An index's vectors in memory, for exact nearest-neighbour search."""

import sqlite3
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from parlour.documents.embedder import Vectors

STORED_TYPE = np.dtype("<f2")

_BLOCK_ROWS = 4096


def unpack_vectors(blobs: Sequence[bytes]) -> Vectors:
    """A row for each stored vector."""
    return np.frombuffer(b"".join(blobs), STORED_TYPE).reshape(len(blobs), -1).astype(np.float32)


class VectorTable:
    """Stored in blocks, so that an update never copies all the vectors."""

    def __init__(self) -> None:
        self._blocks: list[tuple[NDArray[np.int64], Vectors]] = []
        self._last_id = 0

    def update(self, database: sqlite3.Connection) -> None:
        """Load the chunks that were added since the last call, and drop those that were deleted."""
        added = database.execute("SELECT id, vector FROM passages WHERE id > ? ORDER BY id", (self._last_id,))
        while rows := added.fetchmany(_BLOCK_ROWS):
            numbers, blobs = zip(*rows, strict=True)
            self._blocks.append((np.array(numbers), unpack_vectors(blobs)))
            self._last_id = numbers[-1]
        if database.execute("SELECT count(*) FROM passages").fetchone()[0] < sum(len(ids) for ids, _ in self._blocks):
            is_present = np.zeros(self._last_id + 1, bool)
            is_present[[number for (number,) in database.execute("SELECT id FROM passages")]] = True
            for index, (ids, vectors) in enumerate(self._blocks):
                if not (kept := is_present[ids]).all():
                    self._blocks[index] = ids[kept], vectors[kept]

    def find_nearest(self, vector: Vectors, count: int) -> list[tuple[int, float]]:
        """The ids of the `count` closest chunks and their cosines, in no order."""
        if not self._blocks:
            return []
        ids = np.concatenate([ids for ids, _ in self._blocks])
        cosines = np.concatenate([vectors @ vector for _, vectors in self._blocks])
        best = np.argpartition(-cosines, count)[:count] if count < len(ids) else slice(None)
        return list(zip(ids[best].tolist(), cosines[best].tolist(), strict=True))
