"""Enlarging a tagger's small corpus with copies in which the mentions are swapped.

A student learns a few letters by heart even sooner than its teacher would. The teacher reads each
copy anew, so a swap that makes no sense still gives a right lesson.
"""

from collections.abc import Iterator

import numpy as np

from geistmed.data.document import Document
from geistmed.finetuning.distilling.texts import unlabelled
from geistmed.finetuning.learners.mentions import MAX_SHARE, MentionSwapper

ENOUGH_TOKENS, MAX_COPIES = 250_000, 10


def copy_count(all_tokens: int, copied_tokens: int) -> int:
    """Return how many copies of some texts fit in before all the text would be enough."""
    return min(max((ENOUGH_TOKENS - all_tokens) // copied_tokens, 0), MAX_COPIES)


def swapped_copies(
    labelled: list[Document], predicted: list[Document], count: int, seed: int
) -> Iterator[Document]:
    """Yield `count` copies of the labelled documents, or without any, of the predicted ones.

    The new mentions come from both, so the labelled documents also get names from the corpus.
    """
    swap, random = MentionSwapper(labelled + predicted, MAX_SHARE), np.random.default_rng(seed)
    for _ in range(count):
        yield from map(unlabelled, swap(labelled or predicted, random))
