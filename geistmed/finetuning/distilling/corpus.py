"""The unlabelled corpus: checked, set aside on disk, split, and enlarged by swapped copies."""

import logging
from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from geistmed.cards.history import DataRecord
from geistmed.data.corpora import read_all, text_key
from geistmed.data.document import Document, fingerprint
from geistmed.data.formats import ReadSettings
from geistmed.data.groups import group_of
from geistmed.data.locations import Data, describe, hub_dataset_id, source_name
from geistmed.errors import GeistmedError, count_of
from geistmed.finetuning.distilling.teacher import Teacher
from geistmed.finetuning.learners.rows import MAX_SWAPPED, MentionSwapper
from geistmed.spool import Spool

log = logging.getLogger(__name__)

HELD_OUT_SHARE, MAX_HELD_OUT_TOKENS = 0.1, 100_000

ENOUGH_TOKENS, MAX_COPIES = 250_000, 10


def unlabelled(document: Document) -> Document:
    """Return a document's texts without its labels, which must not pass for predictions."""
    return Document(document.id, document.text, document.text_pair, origin=document.origin)


def _keys(document: Document, column: str | None) -> tuple[int, int]:
    """Return a hash of the document's text, and one of its patient or again of its text."""
    of_text = text_key("\n\n".join(document.texts))
    return of_text, text_key(group_of(document, column)) if column else of_text


class Corpus:
    """The texts that a student learns from, and those on which it is compared with its teacher.

    Copies of a text, and a patient's documents, are never on both sides. Nothing that belongs with
    the `test` documents is learned from, and nothing that belongs with `train` is held out.

    Attributes:
        is_learned: Which of the corpus's documents the student learns from.
        is_held_out: Which of them measure the agreement and the speed.
        tokens: The tokens of each document.
        windows: The number of windows in which each is read.
        notes: What was left out, for the model's card.
    """

    def __init__(
        self,
        source: Data,
        settings: ReadSettings,
        teacher: Teacher,
        spool: Spool[Document],
        train: Sequence[Document],
        test: Sequence[Document],
    ) -> None:
        self.source, self._spool, self._column = source, spool, settings.group_column
        facts = array("Q")
        for document in read_all(source, settings, "Checking the corpus"):
            teacher.task.check(document)
            if (encoded := teacher.encoder(document)).length:
                spool.append(unlabelled(document))
                facts.extend((*_keys(document, self._column), encoded.length, len(encoded.windows)))
        table = np.array(facts, dtype=np.uint64).reshape(-1, 4)
        self._keys, (self.tokens, self.windows) = table[:, :2], table[:, 2:].astype(int).T

        is_tested = self._belongs_with(test)
        self.is_held_out = self._hold_out(~is_tested & ~self._belongs_with(train))
        self.is_learned = ~is_tested & ~np.isin(self._keys, self._keys[self.is_held_out]).any(1)
        if not (self.is_held_out.any() and self.is_learned.any()):
            kind = "patients" if self._column else "texts"
            raise GeistmedError(
                f"{describe(source)} has too few different {kind} to learn from some and hold "
                "others out. Add some that are in neither --train nor --test."
            )
        self.notes = []
        if is_tested.any():
            self.notes.append(
                f"{count_of(is_tested.sum(), 'document')} of the corpus had to be left out, for "
                "sharing a text or a patient with the test data."
            )
            log.warning("%s", self.notes[-1])

    def _belongs_with(self, documents: Iterable[Document]) -> np.ndarray:
        keys = np.array([_keys(document, self._column) for document in documents], np.uint64)
        return np.asarray(np.isin(self._keys, keys).any(1))

    def _hold_out(self, is_eligible: np.ndarray) -> np.ndarray:
        """Choose whole groups in the order of their hashes, which is random and always the same."""
        eligible, groups = np.flatnonzero(is_eligible), self._keys[:, 1]
        ordered = eligible[np.argsort(groups[eligible], kind="stable")]
        within_limit = np.searchsorted(self.tokens[ordered].cumsum(), MAX_HELD_OUT_TOKENS)
        count = max(min(round(HELD_OUT_SHARE * len(groups)), int(within_limit)), 1)
        return is_eligible & np.isin(groups, groups[ordered[:count]])

    def documents(self, chosen: np.ndarray) -> Iterator[Document]:
        """Yield the documents that a mask chooses."""
        return map(self._spool.__getitem__, np.flatnonzero(chosen).tolist())

    def record(self, role: str, chosen: np.ndarray) -> DataRecord:
        """Describe a part of the corpus for a model's history, without any of its text."""
        sizes = int(chosen.sum()), int(self.tokens[chosen].sum())
        name, hub_id = source_name(self.source), hub_dataset_id(self.source)
        return DataRecord(role, name, *sizes, fingerprint(self.documents(chosen)), hub_id)


def copy_count(all_tokens: int, copied_tokens: int) -> int:
    """Return how many copies of some texts fit in before all the text would be enough."""
    return min(max((ENOUGH_TOKENS - all_tokens) // copied_tokens, 0), MAX_COPIES)


def swapped_copies(
    labelled: list[Document], predicted: list[Document], count: int, seed: int
) -> Iterator[Document]:
    """Yield `count` copies of the labelled documents, or without any, of the predicted ones.

    A tagger's student learns a few letters by heart even sooner than its teacher would. The new
    mentions come from both kinds, so the labelled documents also get names from the corpus. The
    teacher reads each copy anew, so a swap that makes no sense still gives a right lesson.
    """
    swap, random = MentionSwapper(labelled + predicted, MAX_SWAPPED), np.random.default_rng(seed)
    for _ in range(count):
        yield from map(unlabelled, swap(labelled or predicted, random))
