"""Choosing a text's code among the nearest entries of a terminology, or giving it none.

What is fitted to a terminology is kept in the user's cache, as arrays and JSON.
"""

import hashlib
import json
import logging
import os
import re
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import chain, islice, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from geistmed.clinical.linking.codes import (
    ATC_SIDE_USE,
    ATC_SUBSTANCE,
    CLASSIFIED,
    Entry,
    Match,
    category_of,
)
from geistmed.clinical.linking.similarity import (
    NameIndex,
    Nearest,
    fit_classifier,
    fit_index,
    probabilities,
)
from geistmed.clinical.linking.terminology import TerminologyFile, read_terminology
from geistmed.clinical.linking.wording import name_variants, plain, stem_of, weighted_stems
from geistmed.data.document import Candidate
from geistmed.outputs import cache_folder

log = logging.getLogger(__name__)

# A name decides alone from the first score on, or from the second where there is no classifier.
_SAME_WORDS, _NEARLY_SAME_WORDS = 0.97, 0.85
# Below that, the classifier must agree, and the text must say most of what the name says.
_MIN_SCORE, _MIN_PROBABILITY, _MIN_NAME_SHARE = 0.5, 0.4, 0.65
_MIN_PROBABILITY_OF_ONE_WORD = 0.85  # `Polypen` alone says too little
_WHOLE_NAME = 0.85  # the share from which a name gives its subcode too
_ONE_WORD = 1.25  # the weight of a noun, with details such as its side
_BOTH_SIDES = 0.03  # what `beidseits` takes from the score of a name that has no side
_TIE = 0.001
# A classifier needs several names for a category, which ICD and OPS have, and ATC has not.
_FEWEST_NAMES, _NAMES_FOR_A_CATEGORY = 1000, 5

_BLOCK = 1000  # texts that are scored at once
_SCORED_NAMES = 25  # for each text
# How ICD-10 words the titles of codes that cannot stand alone, in files that lack the marks.
_SECONDARY_TITLE = re.compile("anderenorts klassifiziert|in anderen Kapiteln klassifiziert")
# An injury's words may lack its site, but its letter hardly does, so such a category is wrong.
_SITELESS_TITLE = re.compile("nicht näher bezeichneten Körperregion$|Körperregion nicht näher bez")

FORMAT_VERSION = 1  # of the cache
_KEPT = 8  # terminologies. Each edit of a file of synonyms makes a new one.
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


class _Scored(NamedTuple):
    entry: Entry
    score: float
    name_share: float
    is_spelled_alike: bool = False


def _fit_names(entries: Sequence[Entry]) -> dict[str, Any]:
    """Return the arguments of `_Names`."""
    names = [(at, name) for at, entry in enumerate(entries) for name in name_variants(entry.name)]
    return {
        "entries": list(entries),
        "spellings": [plain(entry.name) for entry in entries],
        "owners": [at for at, _ in names],
        **fit_index([weighted_stems(name, is_span=False) for _, name in names]),
    }


def fit_matcher(entries: Sequence[Entry]) -> dict[str, Any]:
    """Return the arguments of a `Matcher`, as lists, arrays and sparse matrices."""
    fitted = _fit_names(entries)
    of_names = [category_of(entries[owner].code) for owner in fitted["owners"]]
    categories, targets = np.unique(of_names, return_inverse=True)
    if len(targets) >= max(_FEWEST_NAMES, _NAMES_FOR_A_CATEGORY * len(categories)):
        weights = fit_classifier(_Names(**fitted).index.name_vectors(), targets)
        fitted |= {"categories": categories.tolist(), **weights}
    return fitted


class _Names:
    """Entries, which are found by their spelling and by their words."""

    def __init__(
        self, entries: list[Sequence[Any]], spellings: list[str], owners: list[int], **index: Any
    ) -> None:
        self.entries = list(map(Entry._make, entries))
        self.index = NameIndex(**index)
        self._owners = owners  # for each name of the index, its entry's number
        self._by_spelling: dict[str, list[Entry]] = defaultdict(list)
        for spelling, entry in zip(spellings, self.entries, strict=True):
            self._by_spelling[spelling].append(entry)

    def scored(self, texts: Sequence[str], nearest: Nearest) -> Iterator[list[_Scored]]:
        entries = (self.entries[self._owners[name]] for name in nearest.names)
        found = map(_Scored, entries, nearest.scores, nearest.name_shares)
        for text, (start, end) in zip(texts, pairwise(nearest.starts), strict=True):
            alike = self._by_spelling.get(plain(text), ())
            yield [
                *(_Scored(entry, 1.0, 1.0, True) for entry in alike),
                *islice(found, end - start),
            ]


class Matcher:
    """One terminology, ready to match texts with: `Matcher(**fit_matcher(entries))`.

    Attributes:
        titles: Each code's first name.
        parents: The codes that have subcodes, among other strings that are no codes.
    """

    def __init__(
        self,
        categories: Sequence[str] = (),
        embeddings: np.ndarray | None = None,
        outputs: np.ndarray | None = None,
        **names: Any,
    ) -> None:
        self._sources = [_Names(**names)]
        self._columns = {category: column for column, category in enumerate(categories)}
        self._weights = None if embeddings is None or outputs is None else (embeddings, outputs)
        entries = self._sources[0].entries
        self.titles = {entry.code: entry.name for entry in reversed(entries)}
        self._categories = {code: category_of(code) for code in self.titles}
        classified = list(filter(CLASSIFIED.match, self.titles))
        self.parents = {code[:end] for code in classified for end in range(1, len(code))}
        # An asterisk holds for a whole category, and an exclamation mark for all subcodes.
        marked = {(entry.second_code or entry.code, entry.mark) for entry in entries if entry.mark}
        roots = {category_of(code) if mark == "*" else code for code, mark in marked}
        roots |= {
            code
            for code in classified
            if code == self._categories[code] and _SECONDARY_TITLE.search(self.titles[code])
        }
        self.secondary = {
            code for code in classified if any(code[:end] in roots for end in range(3, 7))
        }

    def add_synonyms(self, coded: Mapping[tuple[str, str], int]) -> None:
        """Make each text a name of its most frequent codes. No patient's text is ever cached."""
        votes: dict[str, Counter[str]] = defaultdict(Counter)
        spellings: dict[str, str] = {}
        for (text, code), count in coded.items():
            votes[spellings.setdefault(plain(text), text)][code] += count
        entries = [
            Entry(code, text, rank=-1)
            for text, counts in votes.items()
            for code in counts
            if counts[code] == max(counts.values())
        ]
        if entries:
            self._sources.append(_Names(**_fit_names(entries)))

    def match(self, texts: Sequence[str], top: int) -> Iterator[Match]:
        """Yield a match with at most `top` candidates for each text."""
        for start in range(0, len(texts), _BLOCK):
            block = texts[start : start + _BLOCK]
            stems = [weighted_stems(text, is_span=True) for text in block]
            most = max(_SCORED_NAMES, 3 * top)
            nearest = [names.index.nearest(stems, most) for names in self._sources]
            opinions = self._weights and probabilities(nearest[0].vectors, *self._weights)
            lists = (
                names.scored(block, found)
                for names, found in zip(self._sources, nearest, strict=True)
            )
            for row, found in enumerate(zip(*lists, strict=True)):
                scored = sorted(chain(*found), key=attrgetter("score"), reverse=True)
                opinion = None if opinions is None else opinions[row]
                supported = self._supported(scored, opinion, stems[row])
                yield self._decide(scored, self._preferred(supported, opinion), top)

    def _supported(
        self, scored: list[_Scored], opinion: np.ndarray | None, stems: dict[str, float]
    ) -> list[_Scored]:
        """Return the entries, the best first, for whose category the evidence is strong."""
        enough = _NEARLY_SAME_WORDS if opinion is None else _SAME_WORDS
        enough -= _BOTH_SIDES if stem_of("beidseits") in stems else 0
        is_one_word = sum(stems.values()) < _ONE_WORD
        if opinion is None or not scored or scored[0].score >= enough:
            return [near for near in scored if near.score >= enough]
        likely = _MIN_PROBABILITY_OF_ONE_WORD if is_one_word else _MIN_PROBABILITY
        return [
            near
            for near in scored
            if near.score >= _MIN_SCORE
            and near.name_share >= _MIN_NAME_SHARE
            and self._probability(near, opinion) >= likely
        ]

    def _probability(self, near: _Scored, opinion: np.ndarray) -> float:
        return float(opinion[self._columns[self._categories[near.entry.code]]])

    def _preferred(self, supported: list[_Scored], opinion: np.ndarray | None) -> list[_Scored]:
        """Return the best entries, among which neither a rule nor the classifier chooses."""
        standing = [near for near in supported if near.entry.code not in self.secondary]
        best = [near for near in standing if near.score >= standing[0].score - _TIE]

        def order(near: _Scored) -> tuple[int, bool, bool, bool]:
            is_doubted = opinion is not None and self._probability(near, opinion) < _MIN_PROBABILITY
            is_side_use = bool(ATC_SIDE_USE.match(near.entry.code))
            return near.entry.rank, is_side_use, not near.is_spelled_alike, is_doubted

        orders = list(map(order, best))
        first = min(orders, default=None)
        return [near for near, place in zip(best, orders, strict=True) if place == first]

    def _decide(self, scored: list[_Scored], best: list[_Scored], top: int) -> Match:
        best = [near for near in best if not self._is_siteless(near.entry.code)]
        tied = [near.entry.code for near in best]
        code, second_code = self._common_code(tied) if best else None, None
        if code and best[0].score < _SAME_WORDS:
            code = self._certain_part(code, best[0].name_share)
        if code in tied and len(seconds := {near.entry.second_code for near in best}) == 1:
            second_code = seconds.pop() or None
        scores = dict.fromkeys([code] if code else tied, best[0].score) if best else {}
        for near in scored:
            if len(scores) >= top:
                break
            scores.setdefault(near.entry.code, near.score)
        candidates = (
            Candidate(candidate, self.titles[candidate], round(score, 3))
            for candidate, score in islice(scores.items(), top)
        )
        return Match(code, tuple(candidates), second_code, is_ambiguous=bool(best) and not code)

    def _is_siteless(self, code: str) -> bool:
        return bool(_SITELESS_TITLE.search(self.titles.get(self._categories[code], "")))

    def _certain_part(self, code: str, name_share: float) -> str:
        """Drop the digits that a text does not bear out, if its words are not those of the name.

        Its further words may well specify what a code calls unspecified.
        """
        ends = range(len(code), len(category_of(code)) - 1, -1)
        lineage = [code[:end] for end in ends if code[:end] in self.titles]
        specified = (at for at in lineage if "nicht näher bez" not in self.titles[at].lower())
        return next(specified, lineage[-1]) if name_share >= _WHOLE_NAME else lineage[-1]

    def _common_code(self, codes: list[str]) -> str | None:
        """Return the code that stands for several: the lowest of one branch, or their parent."""
        longest = max(codes, key=len)
        if longest.isdecimal():  # the digits of such ids say nothing of a hierarchy
            return longest if len(set(codes)) == 1 else None
        if all(map(longest.startswith, codes)):
            return longest
        if ATC_SUBSTANCE.fullmatch(longest):  # a group is no code for a drug
            return None
        parents = (longest[:length] for length in range(len(longest) - 1, 2, -1))
        shared = (parent for parent in parents if all(code.startswith(parent) for code in codes))
        return next((parent for parent in shared if parent in self.titles), None)


# The cache


def _key(sources: Sequence[TerminologyFile]) -> str:
    """Hash the files and this package, so that no change to a rule can meet an old fit."""
    package = sorted(files(__package__).iterdir(), key=lambda file: file.name)
    contents = [file.read_bytes() for file in package if file.name.endswith((".py", ".toml"))]
    for path, *columns in sources:
        contents += [path.read_bytes(), repr((path.suffixes, columns)).encode()]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in contents)).hexdigest()


def _save(fitted: dict[str, Any], file: Path) -> None:
    lists = {name: value for name, value in fitted.items() if isinstance(value, list)}
    arrays: dict[str, Any] = {"lists": np.frombuffer(json.dumps(lists).encode(), np.uint8)}
    for name, value in fitted.items():
        if isinstance(value, csr_matrix):
            arrays |= {f"{name}.{part}": getattr(value, part) for part in _SPARSE_PARTS}
        elif name not in lists:
            arrays[name] = value
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:  # two runs may fit at once
        np.savez(Path(scratch, file.name), **arrays)
        Path(scratch, file.name).replace(file)
    for old in sorted(file.parent.glob("*.npz"), key=os.path.getmtime)[:-_KEPT]:
        old.unlink(missing_ok=True)


def _load(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        fitted = dict(np.load(stream, allow_pickle=False))
    for name in {key.partition(".")[0] for key in fitted if "." in key}:
        *parts, shape = (fitted.pop(f"{name}.{part}") for part in _SPARSE_PARTS)
        fitted[name] = csr_matrix(tuple(parts), tuple(shape))
    with suppress(OSError):
        file.touch()  # those used longest ago are deleted first
    lists: dict[str, Any] = json.loads(fitted.pop("lists").tobytes())
    return fitted | lists


def cached_matcher(sources: Sequence[TerminologyFile]) -> Matcher:
    """Return the matcher of some files. Only the first call for their content reads and fits."""
    file = cache_folder() / f"terminologies-{FORMAT_VERSION}" / f"{_key(sources)[:32]}.npz"
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):  # none, or damaged
        return Matcher(**_load(file))
    fitted = fit_matcher(read_terminology(sources))
    try:
        _save(fitted, file)
    except OSError as error:
        message = "The terminology cannot be cached (%s). Set GEISTMED_CACHE to a folder of yours."
        log.warning(message, error)
    return Matcher(**fitted)
