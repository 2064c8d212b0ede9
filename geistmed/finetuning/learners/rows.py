"""The training rows of each step, as a function of the documents, the seed and the epoch.

Because nothing else decides them, a resumed run sees the same rows as an unbroken one.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from math import ceil

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.finetuning.settings import Hyperparameters, Vary
from geistmed.tasks.encoding import DocumentEncoder, Encoded, Window
from geistmed.tasks.tags import touched_words
from geistmed.tasks.task import Task

Row = tuple[Window, np.ndarray]  # what the network reads, and its target

MAX_SWAPPED = 0.5  # the share of the mentions
# The share fades to zero between these numbers of mentions, since so many vary enough as they are.
FEW_MENTIONS, PLENTY_OF_MENTIONS = 2_000, 10_000

POOL = 16  # batches within which rows are sorted by length, which saves padding
PASSAGE_TOKENS = 128
EMPTY_SHARE = 0.4  # of a long document's passages without an entity, an epoch shows this share
LATE_SHARE = 0.2  # the last epochs, one of which is kept
# Of each epoch in the second half, a model with longer windows spends this share on those.
WHOLE_SHARE = 0.25


def swap_share(documents: Sequence[Document]) -> float:
    """Return the share of the mentions that each epoch should swap."""
    mentions = sum(len(document.entities or ()) for document in documents)
    return float(np.interp(mentions, [FEW_MENTIONS, PLENTY_OF_MENTIONS], [MAX_SWAPPED, 0.0]))


def _kind(entity: Entity) -> Hashable:
    """Return the label with the attributes, since some follow from the words, as a side does."""
    return entity.label, frozenset(entity.attributes.items())


def _swappable(document: Document) -> list[Entity]:
    """Return the entities that have no gaps and overlap no other, in the order of the text."""
    covering = np.zeros(len(document.text), dtype=int)
    for entity in document.entities or ():
        covering[entity.start : entity.end] += 1
    return [
        entity
        for entity in sorted(document.entities or ())
        if not entity.fragments and covering[entity.start : entity.end].max(initial=0) == 1
    ]


class MentionSwapper:
    """Mention replacement (Dai and Adel 2020), for a `share` of the mentions.

    From a few letters, a tagger learns their names and places by heart. If the mentions change in
    every epoch, it has to learn their context. The new ones are of the same kind, and from the
    same documents. A mention that recurs is swapped alike throughout its document.
    """

    def __init__(self, documents: Sequence[Document], share: float) -> None:
        self.share = share
        self.mentions: dict[Hashable, list[str]] = defaultdict(list)
        for document in documents:
            for entity in _swappable(document):
                self.mentions[_kind(entity)].append(entity.text)

    def __call__(self, documents: list[Document], random: np.random.Generator) -> list[Document]:
        return [self._swap(document, random) for document in documents]

    def _swap(self, document: Document, random: np.random.Generator) -> Document:
        new_texts: dict[Hashable, str] = {}
        pieces, copied_to = [], 0
        old_ends, growth = [], [0]  # how much longer the text has become after each old end
        for entity in _swappable(document):
            key = (_kind(entity), entity.text)
            if key not in new_texts:
                pool = self.mentions[_kind(entity)]
                is_swapped = random.random() < self.share
                new_texts[key] = pool[random.integers(len(pool))] if is_swapped else entity.text
            pieces += [document.text[copied_to : entity.start], new_texts[key]]
            copied_to = entity.end
            old_ends.append(entity.end)
            growth.append(growth[-1] + len(new_texts[key]) - len(entity.text))

        def moved(offset: int) -> int:
            return offset + growth[bisect_right(old_ends, offset)]

        entities = tuple(
            replace(
                entity,
                start=moved(entity.start),
                end=moved(entity.end),
                fragments=tuple((moved(start), moved(end)) for start, end in entity.fragments),
            )
            for entity in document.entities or ()
        )
        text = "".join(pieces) + document.text[copied_to:]
        return replace(document, text=text, entities=entities)


def _length(row: Row) -> int:
    return len(row[0].input_ids)


def shuffled_batches(
    lengths: Sequence[int] | np.ndarray, size: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Shuffle the indices of rows into batches, each of rows with similar lengths."""
    shuffled, pools = random.permutation(len(lengths)), np.arange(len(lengths)) // (POOL * size)
    ordered = shuffled[np.lexsort((np.asarray(lengths)[shuffled], pools))]
    starts = size * random.permutation(ceil(len(lengths) / size))
    return [ordered[start : start + size] for start in starts]


def _batches(rows: Sequence[Row], size: int, random: np.random.Generator) -> list[list[Row]]:
    batches = shuffled_batches(list(map(_length, rows)), size, random)
    return [[rows[index] for index in batch] for batch in batches]


def _spread(rows: Sequence[Row], steps: int, random: np.random.Generator) -> list[list[Row]]:
    """Shuffle rows, whose number varies a little between epochs, into a fixed number of steps."""
    size = ceil(len(rows) / steps)
    ordered = [row for batch in _batches(rows, size, random) for row in batch]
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
        return _batches(self.typical, hyperparameters.batch_size, random)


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
        super().__init__(task, encoder, () if task.swaps_mentions else documents, class_ids)
        self.documents, self.vary = [encoded.document for encoded in documents], vary
        self.whole_lengths = [
            len(window.input_ids) for encoded in documents for window in encoded.windows
        ]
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
        """Keep only a late epoch. On a few letters, an early one can win by luck."""
        return hyperparameters.epochs - ceil(LATE_SHARE * hyperparameters.epochs)

    def _passage_steps(self, hyperparameters: Hyperparameters) -> int:
        return ceil(len(self.typical) / hyperparameters.batch_size)

    def _whole_steps(self, hyperparameters: Hyperparameters) -> int:
        """Count the steps, each of one window or of about as many tokens as one on passages."""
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
