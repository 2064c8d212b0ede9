"""Finding near-duplicates by comparing every text with every kept one."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sparse_dot_topn import sp_matmul_topn

from geistmed import progress
from geistmed.pretraining.corpus.vectors import Vectors

BLOCK = 1000


class Match(NamedTuple):
    """The row of a removed text, and that of the kept text that is nearest to it."""

    removed: int
    kept: int
    similarity: float


def exact_matches(vectors: Vectors, threshold: float, fixed: int) -> Iterator[Match]:
    """Yield a match for each row that is too like a kept one. The first `fixed` rows all stay."""

    def similar(rows: Any, columns: Any, most: int) -> Any:
        return sp_matmul_topn(rows, columns, most, threshold, sort=True, n_threads=os.cpu_count())

    earlier: list[tuple[np.ndarray, Any]] = []  # each block's kept rows, and those as columns
    with progress.bar("Comparing", len(vectors)) as advance:
        for start in range(0, len(vectors), BLOCK):
            rows = range(start, min(start + BLOCK, len(vectors)))
            block = vectors.block(rows)
            best, nearest = np.zeros(len(rows)), np.full(len(rows), -1)
            for kept_rows, columns in earlier if rows.stop > fixed else ():
                closest = similar(block, columns, 1).tocoo()
                is_better = closest.data > best[closest.row]
                better = closest.row[is_better]
                best[better], nearest[better] = (
                    closest.data[is_better],
                    kept_rows[closest.col[is_better]],
                )

            # Inside the block, whether a row is kept depends on those before it.
            within = similar(block, block.T.tocsr(), len(rows)).toarray()  # (rows, rows)
            is_kept = np.zeros(len(rows), dtype=bool)
            for place, row in enumerate(rows):
                to_kept = within[place] * is_kept
                if to_kept.max() > best[place]:
                    best[place], nearest[place] = to_kept.max(), start + to_kept.argmax()
                if row < fixed or nearest[place] < 0:
                    is_kept[place] = True
                else:
                    yield Match(row, int(nearest[place]), float(best[place]))
            if is_kept.any():
                earlier.append((start + np.flatnonzero(is_kept), block[is_kept].T.tocsr()))
            advance(len(rows), "")
