"""Whole-word masking, and the loss of a masked language model."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geistmed.errors import GeistmedError
from geistmed.modeling.configuration import LongConfig
from geistmed.modeling.losses import IGNORE, cross_entropy
from geistmed.training.batches import Batch, model_inputs, pad_rows
from geistmed.training.boundaries import WordBoundaries

MASKED, REPLACED = 0.8, 0.9  # the 80/10/10 rule, as bounds on one uniform draw
COUNTERS = 2**16  # in which a seeded collator counts how often it has masked each batch


def masked_logits(model: Any, batch: Batch) -> Tensor:
    """Return (masked positions, vocabulary). No other position reaches the vocabulary's matrix."""
    inputs, is_masked = dict(batch), batch["labels"] != IGNORE
    unwrapped = getattr(model, "module", model)  # from DDP
    if isinstance(unwrapped.config, LongConfig):
        return model(**inputs, masked_only=True).logits
    del inputs["labels"]
    decoder = unwrapped.get_output_embeddings()
    with decoder.register_forward_pre_hook(lambda _, hidden: (hidden[0][is_masked],)):
        logits = model(**inputs).logits
    return logits if logits.ndim == 2 else logits[is_masked]  # MobileBERT never calls its decoder


def masked_loss(model: Any, batch: Batch, total: Tensor | int) -> Tensor:
    """Return the summed loss of the masked positions, divided by `total`."""
    labels = batch["labels"]
    return cross_entropy(masked_logits(model, batch), labels[labels != IGNORE], total)


class Masker:
    """The rule that chooses a share of each row's words, and hides them from the model."""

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
        rows, width = ids.shape
        starts_word = self.boundaries.starts(ids.ravel()).reshape(ids.shape)
        starts_word[:, :1] = True
        is_real = batch["attention_mask"].numpy().astype(bool)
        maskable = np.flatnonzero(is_real & ~self.boundaries.is_special.take(ids))
        # Words are numbered through the batch, without those that hold nothing to mask.
        running_word = starts_word.ravel().cumsum(dtype=np.int32).take(maskable)
        is_first_piece = np.ones(len(maskable), dtype=bool)
        is_first_piece[1:] = running_word[1:] != running_word[:-1]
        word_of = is_first_piece.cumsum(dtype=np.int32) - 1
        first_pieces = maskable.compress(is_first_piece)
        row_bounds = np.searchsorted(first_pieces, np.arange(rows + 1) * width).tolist()

        word_draws = self._choose_words(row_bounds, randoms, ensure)
        picked = np.flatnonzero(~np.isnan(word_draws).take(word_of))
        chosen, draws = maskable[picked], word_draws[word_of[picked]]

        labels, inputs = np.full(ids.size, IGNORE), ids.flatten()
        labels[chosen] = inputs[chosen]
        inputs[chosen[draws < MASKED]] = self.mask_id
        replaced = chosen[(draws >= MASKED) & (draws < REPLACED)]
        replaced_by_row = zip(randoms, np.bincount(replaced // width, minlength=rows), strict=True)
        uniform = np.concatenate([random.random(count) for random, count in replaced_by_row])
        inputs[replaced] = self.ordinary[(uniform * len(self.ordinary)).astype(int)]
        return batch | {
            "input_ids": torch.from_numpy(inputs).view(ids.shape),
            "labels": torch.from_numpy(labels).view(ids.shape),
        }

    def _choose_words(
        self, row_bounds: list[int], randoms: Sequence[np.random.Generator], ensure: int
    ) -> np.ndarray:
        """Return for each word NaN, or if it is chosen the draw that says what happens to it."""
        rows = list(zip(row_bounds[:-1], row_bounds[1:], randoms, strict=True))
        counts = [
            int(self.probability * (stop - start) + random.random()) for start, stop, random in rows
        ]
        if row_bounds[ensure] and not any(counts[:ensure]):
            rows_with_words = np.flatnonzero(np.diff(row_bounds[: ensure + 1]))
            counts[randoms[0].choice(rows_with_words)] = 1
        draws = np.full(row_bounds[-1], np.nan)
        for (start, stop, random), count in zip(rows, counts, strict=True):
            draws[start:stop][random.choice(stop - start, count, False)] = random.random(count)
        return draws


class WholeWordMaskingCollator:
    """A collator that pads rows of `input_ids` and masks whole words, anew at every call.

    A row gets floor(rate x words + a uniform draw) words, and a batch at least one. Each of them
    becomes mask tokens (80%), becomes random tokens (10%) or stays (10%).

    Args:
        tokenizer: WordPiece, byte-level BPE or SentencePiece.
        mask_probability: The rate.
        seed: Gives the same masks on a rerun. Without one, they follow torch's random state.
        masking: "words", where punctuation is a word of its own; "spaces", fairseq's rule that
            a word runs from space to space; or "tokens".

    Example:
        >>> collator = WholeWordMaskingCollator(tokenizer, seed=0)
        >>> batch = collator([tokenizer("Die Wunde heilt gut.")])
        >>> model(**batch).loss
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
