"""Chooses a text's code among the entries of a terminology that are nearest to it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from geistmed.clinical.linking.similarity import NameIndex
from geistmed.clinical.linking.terminology import Entry
from geistmed.clinical.linking.wording import name_variants, plain, weighted_stems
from geistmed.data.document import Candidate

# The score that a code needs. The less a text says, the more of a name it must match: `Penicillin`
# is not `Clemizol-Penicillin`, and `chronisch` is no diagnosis.
_MIN_SCORE, _MIN_SCORE_OF_ONE_WORD, _MIN_SCORE_OF_QUALIFIERS = 0.45, 0.75, 0.9

_BLOCK = 1000  # texts that are scored at once
_SCORED_NAMES = 25  # for each text
_TIE = 0.001
# ATC lists a substance once for each use. These groups are for local use, solutions and rare uses.
_ATC_SIDE_USE = re.compile(
    r"(?=[A-Z]\d\d[A-Z]{2}\d\d$)"
    r"(A01|A06AG|A07[AE]|B05|C01EB|C05|D|G01|G02CC|M02|N02CX|N07B|R01|R02|R03BA|S|V)"
)


@dataclass(frozen=True)
class Match:
    """A text's code and candidates. It is ambiguous if unrelated codes are equally near."""

    code: str | None
    candidates: tuple[Candidate, ...]
    is_ambiguous: bool = False


def _min_score(stems: dict[str, float]) -> float:
    if (words := sum(stems.values())) < 0.75:  # a qualifier counts as half a word
        return _MIN_SCORE_OF_QUALIFIERS
    return _MIN_SCORE_OF_ONE_WORD if words < 1.25 else _MIN_SCORE


class Matcher:
    """Matches texts with the entries of one terminology. A code's first name is its title."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.titles: dict[str, str] = {}
        self._by_spelling: dict[str, list[Entry]] = defaultdict(list)
        self._entries: list[Entry] = []  # one for each name of the index
        names = []
        for entry in entries:
            self.titles.setdefault(entry.code, entry.name)
            self._by_spelling[plain(entry.name)].append(entry)
            for variant in name_variants(entry.name):
                self._entries.append(entry)
                names.append(weighted_stems(variant, is_span=False))
        self._index = NameIndex(names)

    def match(self, texts: Sequence[str], top: int) -> Iterator[Match]:
        """Yields a match with at most `top` candidates for each text."""
        for start in range(0, len(texts), _BLOCK):
            block = texts[start : start + _BLOCK]
            stems = [weighted_stems(text, is_span=True) for text in block]
            scores = self._index.scores(stems, max(_SCORED_NAMES, 3 * top))
            for row, text in enumerate(block):
                place = slice(scores.indptr[row], scores.indptr[row + 1])
                order = np.lexsort((scores.indices[place], -scores.data[place]))
                entries = map(self._entries.__getitem__, scores.indices[place][order].tolist())
                scored = list(zip(scores.data[place][order].tolist(), entries, strict=True))
                yield self._decide(text, scored, _min_score(stems[row]), top)

    def _decide(
        self, text: str, scored: list[tuple[float, Entry]], min_score: float, top: int
    ) -> Match:
        """Chooses among entries that come with their scores, the best first."""
        exact = self._by_spelling.get(plain(text), [])
        scored = [*((1.0, entry) for entry in exact), *scored]
        scores: dict[str, float] = {}
        code, is_near = None, bool(scored) and scored[0][0] >= min_score
        if is_near:
            best = scored[0][0]
            preferences = {
                entry: (entry.rank, bool(_ATC_SIDE_USE.match(entry.code)), entry not in exact)
                for score, entry in scored
                if score >= best - _TIE
            }
            first = min(preferences.values())
            tied = [entry.code for entry, order in preferences.items() if order == first]
            code = self._common_code(tied)
            scores = dict.fromkeys([code] if code else tied, best)
        for score, entry in scored:
            scores.setdefault(entry.code, score)
        candidates = (
            Candidate(candidate, self.titles[candidate], round(score, 3))
            for candidate, score in islice(scores.items(), top)
        )
        return Match(code, tuple(candidates), is_ambiguous=is_near and code is None)

    def _common_code(self, codes: list[str]) -> str | None:
        """Returns the code that stands for several: the lowest of one branch, or their parent."""
        longest = max(codes, key=len)
        if longest.isdecimal():  # the digits of such ids say nothing of a hierarchy
            return longest if len(set(codes)) == 1 else None
        if all(map(longest.startswith, codes)):
            return longest
        for length in range(len(longest) - 1, 2, -1):
            parent = longest[:length]
            if parent in self.titles and all(code.startswith(parent) for code in codes):
                return parent
        return None
