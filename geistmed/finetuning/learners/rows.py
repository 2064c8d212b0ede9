"""The training rows of each step, as a function of the documents, the seed and the epoch.

Because nothing else decides them, a resumed run sees the same rows as an unbroken one.
"""

from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from math import ceil

import numpy as np

from geistmed.data.document import Document
from geistmed.finetuning.settings import Hyperparameters, Vary
from geistmed.tasks.encoding import DocumentEncoder, Encoded, Window
from geistmed.tasks.tags import touched_words
from geistmed.tasks.task import Task

Row = tuple[Window, np.ndarray]  # what the network reads, and its target

POOL = 16  # batches within which rows are sorted by length, which saves padding
PASSAGE_TOKENS = 128
EMPTY_SHARE = 0.4  # of a long document's passages without an entity, an epoch shows this share
LATE_SHARE = 0.2  # the last epochs, one of which is kept
# Of each epoch in the second half, a model with longer windows spends this share on those.
WHOLE_SHARE = 0.25


def _length(row: Row) -> int:
    return len(row[0].input_ids)


def _shuffled_batches(
    rows: Sequence[Row], size: int, random: np.random.Generator
) -> list[list[Row]]:
    shuffled = [rows[index] for index in random.permutation(len(rows))]
    batches = []
    for start in range(0, len(shuffled), POOL * size):
        pool = sorted(shuffled[start : start + POOL * size], key=_length)
        batches += [pool[first : first + size] for first in range(0, len(pool), size)]
    return [batches[index] for index in random.permutation(len(batches))]


def _spread(rows: Sequence[Row], steps: int, random: np.random.Generator) -> list[list[Row]]:
    """Shuffle rows, whose number varies a little between epochs, into a fixed number of steps."""
    size = ceil(len(rows) / steps)
    ordered = [row for batch in _shuffled_batches(rows, size, random) for row in batch]
    ordered = list(islice(cycle(ordered), max(len(ordered), steps)))  # no step may be empty
    parts = np.array_split(np.arange(len(ordered)), steps)
    return [[ordered[index] for index in parts[step]] for step in random.permutation(steps)]


class FixedRows:
    """The same windows in every epoch, in a new order.

    Attributes:
        typical: The rows of an ordinary epoch, from which defaults and estimates are made.
        may_stop_early: Whether training may end once the validation score has stopped rising.
        may_be_sampled: Whether the backward pass may leave out rows that the model has learned.
    """

    may_stop_early = True
    may_be_sampled = False

    def __init__(
        self,
        task: Task,
        encoder: DocumentEncoder,
        documents: Sequence[Encoded],
        class_ids: dict[str, int],
    ) -> None:
        self.task, self.encoder, self.class_ids = task, encoder, class_ids
        self.typical = self._rows_of(documents)

    def _rows_of(self, documents: Iterable[Encoded]) -> list[Row]:
        return [
            row
            for encoded in documents
            for row in zip(encoded.windows, self.task.targets(encoded, self.class_ids), strict=True)
        ]

    def steps_by_epoch(self, hyperparameters: Hyperparameters) -> list[int]:
        return [ceil(len(self.typical) / hyperparameters.batch_size)] * hyperparameters.epochs

    def first_epoch_to_keep(self, hyperparameters: Hyperparameters) -> int:
        """Return the first epoch, counted from 0, that validation may choose as the best."""
        return 0

    def largest_step(self, hyperparameters: Hyperparameters) -> int:
        """Estimate the tokens of any step that holds longer rows than the typical ones."""
        return 0

    def batches(self, hyperparameters: Hyperparameters, epoch: int) -> list[list[Row]]:
        random = np.random.default_rng([hyperparameters.seed, epoch])
        return _shuffled_batches(self.typical, hyperparameters.batch_size, random)


class AugmentedRows(FixedRows):
    """Other documents in every epoch, from `vary`. For a tagger they are cut into new passages.

    If the model is to read longer windows than the passages, some later steps train on those.
    """

    may_stop_early = False  # the gain comes late, as the rate falls

    def __init__(
        self,
        task: Task,
        encoder: DocumentEncoder,
        documents: Sequence[Encoded],
        class_ids: dict[str, int],
        vary: Vary,
    ) -> None:
        super().__init__(task, encoder, documents, class_ids)
        self.documents, self.vary = [encoded.document for encoded in documents], vary
        self.whole_lengths = list(map(_length, self.typical))
        self.passage_tokens = min(PASSAGE_TOKENS, encoder.max_length)
        if task.swaps_mentions:
            # Under the losses of spans and relations, hardly any passage counts as learned.
            self.may_be_sampled = not task.has_own_loss
            random = np.random.default_rng(0)
            self.typical = self._passages(vary(self.documents, random), random)

    def _passages(self, documents: Iterable[Document], random: np.random.Generator) -> list[Row]:
        rows = []
        for document in documents:
            encoded = self.encoder.passages(document, self.passage_tokens, random.random())
            marked = np.zeros(encoded.length, dtype=bool)
            for entity in document.entities or ():
                for index in touched_words(encoded.words, entity.start, entity.end):
                    marked[encoded.words[index].tokens] = True
            is_short = len(encoded.windows) == 1
            for window, target in self._rows_of([encoded]):
                if is_short or marked[window.tokens].any() or random.random() < EMPTY_SHARE:
                    rows.append((window, target))
        return rows or self._rows_of(map(self.encoder, documents))

    def first_epoch_to_keep(self, hyperparameters: Hyperparameters) -> int:
        """On a few validation letters, an early epoch can win by luck and be far worse."""
        return hyperparameters.epochs - ceil(LATE_SHARE * hyperparameters.epochs)

    def _passage_steps(self, hyperparameters: Hyperparameters) -> int:
        return ceil(len(self.typical) / hyperparameters.batch_size)

    def _whole_steps(self, hyperparameters: Hyperparameters) -> int:
        """A step on whole windows holds about as many tokens as one on passages, or one window."""
        return min(self._passage_steps(hyperparameters), len(self.whole_lengths))

    def _mix(self, hyperparameters: Hyperparameters, epoch: int) -> tuple[int, int]:
        """Return how many steps of an epoch are on passages, and how many on whole windows."""
        if not self.task.swaps_mentions:
            whole_share = 1.0
        elif epoch >= hyperparameters.epochs // 2 and max(self.whole_lengths) > self.passage_tokens:
            whole_share = WHOLE_SHARE
        else:
            whole_share = 0.0
        return (
            ceil((1 - whole_share) * self._passage_steps(hyperparameters)),
            ceil(whole_share * self._whole_steps(hyperparameters)),
        )

    def steps_by_epoch(self, hyperparameters: Hyperparameters) -> list[int]:
        return [sum(self._mix(hyperparameters, epoch)) for epoch in range(hyperparameters.epochs)]

    def largest_step(self, hyperparameters: Hyperparameters) -> int:
        _, on_whole_windows = self._mix(hyperparameters, hyperparameters.epochs - 1)
        if not on_whole_windows:
            return 0
        rows = ceil(len(self.whole_lengths) / self._whole_steps(hyperparameters))
        return rows * max(self.whole_lengths)

    def batches(self, hyperparameters: Hyperparameters, epoch: int) -> list[list[Row]]:
        random = np.random.default_rng([hyperparameters.seed, epoch])
        documents = self.vary(self.documents, random)
        on_passages, on_whole_windows = self._mix(hyperparameters, epoch)
        batches = []
        if on_passages:
            rows = self._passages(documents, random)
            batches += _spread(rows, self._passage_steps(hyperparameters), random)[:on_passages]
        if on_whole_windows:
            rows = self._rows_of(map(self.encoder, documents))
            whole = _spread(rows, self._whole_steps(hyperparameters), random)[:on_whole_windows]
            for batch in whole:
                batches.insert(random.integers(len(batches) + 1), batch)
        return batches
