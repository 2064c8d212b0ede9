"""Rows of token ids as padded tensors."""

import struct
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

Batch = dict[str, Tensor]


def pad_rows(rows: Sequence[Sequence[int] | np.ndarray], value: int) -> Tensor:
    padded = np.full((len(rows), max(map(len, rows))), value, dtype=np.int64)
    for target, row in zip(padded, rows, strict=True):
        if isinstance(row, list):  # more than twice as fast as NumPy's conversion
            struct.pack_into(f"{len(row)}q", target.data, 0, *row)
        else:
            target[: len(row)] = row
    return torch.from_numpy(padded)


def model_inputs(rows: Sequence[Sequence[int] | np.ndarray], pad_id: int) -> Batch:
    ids = pad_rows(rows, pad_id)
    real = np.arange(ids.shape[1]) < np.array([len(row) for row in rows])[:, None]
    return {"input_ids": ids, "attention_mask": torch.from_numpy(real.astype(np.int64))}
