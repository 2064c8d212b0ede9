"""Whole-word masking."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from geistmed.errors import GeistmedError
from geistmed.modeling.losses import IGNORE
from geistmed.runtime.batches import Batch, model_inputs, pad_rows
from geistmed.training.boundaries import WordBoundaries

MASKED, REPLACED = 0.8, 0.9  # the 80/10/10 rule, as bounds on one uniform draw
COUNTERS = 2**16


class Masker:
    def __init__(self, tokenizer: Any, probability: float, unit: str) -> None:
        if tokenizer.mask_token_id is None:
            raise GeistmedError(
                "The tokenizer has no mask token, so it cannot serve masked-language training. "
                "Use a BERT or RoBERTa tokenizer, or set `mask_token` in tokenizer_config.json."
            )
        if not 0 < probability <= 1:
            raise GeistmedError(f"The mask probability must be in (0, 1], and not {probability}.")
        self.probability = probability
        self.mask_id, self.pad_id = tokenizer.mask_token_id, tokenizer.pad_token_id or 0
        self.boundaries = WordBoundaries(tokenizer, unit)
        self.ordinary = np.flatnonzero(~self.boundaries.is_special)

    def mask(self, batch: Batch, randoms: Sequence[np.random.Generator], ensure: int) -> Batch:
        """Add `labels` and mask `input_ids`. A row's masks depend on it and its generator alone.

        The first `ensure` rows together get at least one word, if they have any.
        """
        ids = batch["input_ids"].numpy()  # (rows, width)
        starts = self.boundaries.starts(ids.ravel()).reshape(ids.shape)
        starts[:, :1] = True
        maskable = ~self.boundaries.is_special.take(ids) & batch["attention_mask"].numpy().astype(
            bool
        )
        places = np.flatnonzero(maskable)
        # Words are numbered through the batch, without those that hold nothing to mask.
        number = starts.ravel().cumsum(dtype=np.int32).take(places)
        begins = np.ones(len(places), dtype=bool)
        begins[1:] = number[1:] != number[:-1]
        word = begins.cumsum(dtype=np.int32) - 1
        bounds = np.searchsorted(
            places.compress(begins), np.arange(len(ids) + 1) * ids.shape[1]
        ).tolist()

        counts = [
            int(self.probability * (stop - start) + random.random())
            for start, stop, random in zip(bounds[:-1], bounds[1:], randoms, strict=True)
        ]
        if bounds[ensure] and not any(counts[:ensure]):
            counts[randoms[0].choice(np.flatnonzero(np.diff(bounds[: ensure + 1])))] = 1
        draw = np.full(bounds[-1], np.nan)  # for each chosen word, what happens to it
        for start, stop, count, random in zip(bounds, bounds[1:], counts, randoms, strict=False):
            draw[start:stop][random.choice(stop - start, count, False)] = random.random(count)
        picked = np.flatnonzero(~np.isnan(draw).take(word))
        chosen, draw = places[picked], draw[word[picked]]

        labels, inputs = np.full(ids.size, IGNORE), ids.flatten()
        labels[chosen] = inputs[chosen]
        inputs[chosen[draw < MASKED]] = self.mask_id
        replaced = chosen[(draw >= MASKED) & (draw < REPLACED)]
        sizes = np.bincount(replaced // ids.shape[1], minlength=len(ids))
        uniform = np.concatenate([r.random(size) for r, size in zip(randoms, sizes, strict=True)])
        inputs[replaced] = self.ordinary[(uniform * len(self.ordinary)).astype(int)]
        masked = {"input_ids": inputs, "labels": labels}
        return batch | {name: torch.from_numpy(x).view(ids.shape) for name, x in masked.items()}


class WholeWordMaskingCollator:
    """Pads rows of `input_ids` and masks whole words, anew at every call.

    A row gets floor(rate x words + a uniform draw) words, and a batch at least one. Each of them
    becomes mask tokens (80%), becomes random tokens (10%) or stays (10%).

    Args:
        tokenizer: WordPiece, byte-level BPE or SentencePiece.
        mask_probability: The rate.
        seed: Gives the same masks on a rerun. Without one, they follow torch's random state.
        masking: "words", where punctuation is a word of its own; "spaces", fairseq's rule that
            a word runs from space to space; or "tokens".
    """

    def __init__(
        self,
        tokenizer: Any,
        mask_probability: float = 0.15,
        seed: int | None = None,
        *,
        masking: str = "words",
    ) -> None:
        self.tokenizer = tokenizer  # `Trainer` saves it with the model
        self._masker = Masker(tokenizer, mask_probability, masking)
        self._seed = seed
        # Loader workers get a new copy of this object in every epoch. Only shared memory lets
        # them know how often a batch has been masked before.
        self._seen = torch.zeros(COUNTERS, dtype=torch.int32)
        if seed is not None:
            self._seen.share_memory_()

    def __call__(self, rows: Sequence[Mapping[str, Any] | Sequence[int]]) -> Batch:
        fields = [row if isinstance(row, Mapping) else {"input_ids": row} for row in rows]
        batch = model_inputs([row["input_ids"] for row in fields], self._masker.pad_id)
        for name in ("attention_mask", "token_type_ids", "global_attention_mask"):
            if name in fields[0]:
                batch[name] = pad_rows([row[name] for row in fields], 0)
        if "attention_mask" not in fields[0] and self.tokenizer.pad_token_id is not None:
            batch["attention_mask"].numpy()[batch["input_ids"].numpy() == self._masker.pad_id] = 0
        return self._masker.mask(batch, [self._random(batch)] * len(rows), ensure=len(rows))

    def _random(self, batch: Batch) -> np.random.Generator:
        if self._seed is None:
            return np.random.default_rng(int(torch.randint(2**62, ())))
        worker = torch.utils.data.get_worker_info()
        key = zlib.crc32(batch["input_ids"].numpy().data, worker.id if worker else 0)
        self._seen[key % COUNTERS] += 1
        return np.random.default_rng([self._seed, key, int(self._seen[key % COUNTERS])])
