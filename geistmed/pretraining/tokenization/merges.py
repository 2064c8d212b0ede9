"""Learning pieces by joining the most frequent neighbours, as BPE does.

The trainers of `tokenizers` take neither word counts nor an existing vocabulary to go on from,
and the one for WordPiece gives another result in every run.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

Pair = tuple[str, str]


def _join(pieces: Sequence[str], pair: Pair, joined: str) -> list[str]:
    result: list[str] = []
    for piece in pieces:
        if piece == pair[1] and result and result[-1] == pair[0]:
            result[-1] = joined
        else:
            result.append(piece)
    return result


def find_merges(
    counted: Iterable[tuple[Sequence[str], int]], prefix: str = ""
) -> Iterator[tuple[Pair, str]]:
    """Yield each pair to join with the piece that it becomes, until every word is one piece.

    `counted` holds each word's present pieces and its count; `prefix` marks a piece that
    continues a word. Of equally frequent pairs, the first in the alphabet wins.
    """
    words = list(counted)
    totals = Counter[Pair]()
    words_with: defaultdict[Pair, set[int]] = defaultdict(set)
    for index, (pieces, count) in enumerate(words):
        for pair in pairwise(pieces):
            totals[pair] += count
            words_with[pair].add(index)
    queue = [(-total, pair) for pair, total in totals.items()]
    heapq.heapify(queue)

    while queue:
        priority, best = heapq.heappop(queue)
        if totals[best] != -priority:  # A newer entry has the pair's present count.
            continue
        joined = best[0] + best[1].removeprefix(prefix)
        yield best, joined
        changes = Counter[Pair]()
        for index in words_with.pop(best):
            before, count = words[index]
            after = _join(before, best, joined)
            words[index] = after, count
            for pair in pairwise(before):
                changes[pair] -= count
            for pair in pairwise(after):
                changes[pair] += count
                words_with[pair].add(index)
        for pair, change in changes.items():
            totals[pair] += change
            if change and totals[pair]:
                heapq.heappush(queue, (-totals[pair], pair))
