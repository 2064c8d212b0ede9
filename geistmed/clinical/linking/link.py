"""The command `link`, which gives each span a code from the user's own terminology."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from geistmed import progress
from geistmed.claims import claiming
from geistmed.clinical.linking.codes import Entry, Match, category_of, printed_codes
from geistmed.clinical.linking.terminology import TerminologyFile
from geistmed.data.document import Candidate, Document, Entity
from geistmed.data.formats import Annotation, ReadSettings, WriteSettings
from geistmed.data.locations import Data, as_sources, describe, input_paths
from geistmed.data.reading import read_documents
from geistmed.data.writing import Output
from geistmed.errors import GeistmedError, listed, require_positive
from geistmed.inference.resuming import Corpus
from geistmed.outputs import PathLike

log = logging.getLogger(__name__)

_SPANS = Annotation("entities")
_BATCH = 64  # documents whose spans are matched at once
_REMEMBERED = 50_000  # texts of a label whose match is kept, since most recur
_FITTING = 5  # candidates among which a printed code's category is looked for

# For each label a file or several, as a dict or as the strings of `--terminology LABEL=FILE`.
Terminologies = Mapping[str, PathLike | Sequence[PathLike]] | Sequence[str] | str


@dataclass(frozen=True)
class LinkSettings(ReadSettings, WriteSettings):
    """The arguments of `link`.

        LinkSettings("entities.jsonl", {"DRUG": "atc.csv"}, "drugs.xlsx", rows="entities")

    `terminology` may also be a dict of each label's file or files. The keywords of `ReadSettings`
    and `WriteSettings` say how to read `data` and write the output.

    Attributes:
        data: Documents with spans, such as predict writes.
        terminology: The codes for the spans of a label, as LABEL=FILE; give one or more, the
            preferred first. FILE:code=COLUMN:name=COLUMN names a table's columns.
        out: The file or folder to write. Its ending, or --out-format, chooses the format.
        top: The number of candidates that each span gets.
        coded: Further documents whose coded spans serve as synonyms. They are not written.
    """

    data: Data
    terminology: Terminologies
    out: PathLike
    top: int = 5
    coded: Data | None = None


@dataclass(frozen=True)
class LinkResult:
    """What `link` has written. The four counts of spans are by label, and do not overlap.

        print(f"{result.linked['DRUG']} drugs have a code in {result.out}.")

    Attributes:
        out: The file or folder with the documents.
        documents: The number of documents in it.
        linked: The spans that were given a code.
        kept: The spans that had a code already, and keep it.
        ambiguous: The spans without a code because several are equally near.
        unmatched: The spans without a code because the evidence is too weak.
    """

    out: Path
    documents: int
    linked: dict[str, int]
    kept: dict[str, int]
    ambiguous: dict[str, int]
    unmatched: dict[str, int]


def _sources(given: Terminologies) -> dict[str, list[TerminologyFile]]:
    """Parse `--terminology`, and check that the files exist, without reading them."""
    pairs: list[tuple[str, PathLike]] = []
    if isinstance(given, Mapping):
        for label, files in given.items():
            several = [files] if isinstance(files, str | os.PathLike) else files
            pairs += [(label, file) for file in several]
    else:
        for argument in [given] if isinstance(given, str | os.PathLike) else given:
            label, _, file = str(argument).partition("=")
            pairs.append((label, file))
    if not pairs or not all(label and file for label, file in pairs):
        raise GeistmedError("Give --terminology as LABEL=FILE, such as DRUG=atc.csv.")
    sources = defaultdict(list)
    for label, file_and_columns in pairs:
        name, *chosen = re.split(":(code|name)=", os.fspath(file_and_columns))
        if not (path := Path(name).expanduser()).is_file():
            raise GeistmedError(f"{name}: there is no such file. Check --terminology.")
        columns = dict(zip(chosen[::2], chosen[1::2], strict=True))
        sources[label].append(TerminologyFile(path, columns.get("code"), columns.get("name")))
    return dict(sources)


def _is_coded_by_user(entity: Entity) -> bool:
    """Tell the user's code from an earlier run's, which is still the first candidate."""
    is_ours = bool(entity.candidates) and entity.candidates[0].code == entity.code
    return bool(entity.code) and not is_ours


class Linker:
    """The terminologies of some labels, with which it codes the spans of documents.

        linker = Linker(["DRUG=atc.csv", "DIAGNOSIS=icd.tsv", "DIAGNOSIS=terms.tsv"])
        for document in linker.link_all(documents):
            for span in document.entities:
                print(span.code, span.code_name, span.second_code, span.has_subcodes)

    Making one reads the files and fits to them, or finds that in the cache.

    A span gets `code` (or None), `candidates`, `second_code` and `has_subcodes`. Spans with other
    labels, and those that the user has coded, stay as they are. A result depends only on its own
    document.

    Args:
        terminology: What `--terminology` gives, or a dict of each label's file or files.
        top: The number of candidates that each span gets.

    Attributes:
        labels: The labels that have a terminology.
        paths: All files, which an output must not overwrite.
        counts: For each outcome that `LinkResult` names, the spans so far by label.
    """

    def __init__(self, terminology: Terminologies, top: int = 5) -> None:
        # Not at the top: scipy is slow to import, and `extract` may need no terminology.
        from geistmed.clinical.linking.matching import cached_matcher

        require_positive(top=top)
        sources = _sources(terminology)
        self.labels = tuple(sources)
        self.paths = tuple(file.path for files in sources.values() for file in files)
        outcomes = ("linked", "kept", "ambiguous", "unmatched")
        self.counts = {outcome: dict.fromkeys(sources, 0) for outcome in outcomes}
        self._top = top
        self._matchers = {label: cached_matcher(files) for label, files in sources.items()}
        self._matches: dict[str, dict[str, Match]] = defaultdict(dict)  # by label and text

    def name(self, label: str, code: str) -> str | None:
        """Return a code's title, or None if the label's terminology lacks the code."""
        return self._matchers[label].titles.get(code) if label in self._matchers else None

    def has_subcodes(self, label: str, code: str) -> bool:
        """Tell whether a code is a category, which the label's terminology divides further."""
        return label in self._matchers and code in self._matchers[label].parents

    def add_synonyms(self, label: str, coded: Mapping[tuple[str, str], int]) -> None:
        """Make each text a name of its most frequent codes, given how often it had each code."""
        matcher = self._matchers[label]
        if unknown := {code for _, code in coded} - matcher.titles.keys():
            message = "These codes of %s spans are not in its terminology, and are no synonyms: %s."
            log.warning(message, label, listed(unknown, 5))
        matcher.add_synonyms({pair: coded[pair] for pair in coded if pair[1] not in unknown})
        self._matches[label].clear()

    def link(self, document: Document) -> Document:
        """Return the document with its spans coded."""
        return next(self.link_all([document]))

    def link_all(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Yield each document with its spans coded, faster than `link`: it reads dozens ahead."""
        remaining = iter(documents)
        while batch := list(islice(remaining, _BATCH)):
            for label, matcher in self._matchers.items():
                if len(known := self._matches[label]) > _REMEMBERED:
                    known.clear()
                texts = (span.text for document in batch for span in _uncoded(document, label))
                new = [text for text in dict.fromkeys(texts) if text not in known]
                known.update(zip(new, matcher.match(new, max(self._top, _FITTING)), strict=True))
            yield from [self._coded(document) for document in batch]

    def _coded(self, document: Document) -> Document:
        def fits(span: Entity, code: str) -> bool:
            candidates = self._matches[span.label][span.text].candidates[:_FITTING]
            return any(category_of(near.code) == category_of(code) for near in candidates)

        printed: dict[Entity, Entry] = {}
        for label, matcher in self._matchers.items():
            spans = _uncoded(document, label)
            for span, entry in printed_codes(document.text, spans, matcher.titles, fits):
                if entry.code not in matcher.secondary:
                    printed.setdefault(span, entry)
        coded = [self._coded_span(span, printed.get(span)) for span in document.entities or ()]
        return document.edit_entities(coded) if coded else document

    def _coded_span(self, span: Entity, printed: Entry | None) -> Entity:
        if span.label not in self._matchers:
            return span
        if _is_coded_by_user(span):
            self.counts["kept"][span.label] += 1
            return span
        match = self._matches[span.label][span.text]
        if printed:
            first = Candidate(printed.code, self._matchers[span.label].titles[printed.code], 1.0)
            others = (near for near in match.candidates if near.code != printed.code)
            match = Match(printed.code, (first, *others), printed.second_code or None)
        outcome = "linked" if match.code else "ambiguous" if match.is_ambiguous else "unmatched"
        self.counts[outcome][span.label] += 1
        return replace(
            span,
            code=match.code,
            candidates=match.candidates[: self._top],
            code_system=None,
            second_code=match.second_code,
            has_subcodes=self.has_subcodes(span.label, match.code or ""),
        )


def _uncoded(document: Document, label: str) -> list[Entity]:
    spans = document.entities or ()
    return [span for span in spans if span.label == label and not _is_coded_by_user(span)]


def _check_labels(wanted: Iterable[str], present: Mapping[str, object]) -> None:
    missing = [label for label in wanted if label not in present]
    message = (
        f"No span has the label {listed(missing)}. The labels are: {listed(present) or 'none'}."
    )
    if present and missing == list(wanted):
        raise GeistmedError(f"{message} Check --terminology.")
    if missing:
        log.warning("%s", message)


@claiming()
def link(settings: LinkSettings) -> LinkResult:
    """Give each span a code and ranked candidates from the terminology of its label.

        result = link(LinkSettings("entities.jsonl", {"DRUG": "atc.csv"}, "coded.jsonl"))
        drug = next(read_documents(result.out)).entities[0]
        drug.text, drug.code  # ("Ramipril", "C09AA05")

    Args:
        settings: The data, the terminologies, the output and the options.
    """
    require_positive(top=settings.top)
    files = _sources(settings.terminology)
    sources = as_sources(settings.data)
    coded_sources = [] if settings.coded is None else as_sources(settings.coded)
    all_files = [file.path for label_files in files.values() for file in label_files]
    output = Output(settings.out, settings, input_paths(*sources, *coded_sources, *all_files))
    output.require("entities")

    # The documents are read twice, since a late one's coded span is a synonym for the early ones.
    coded: dict[str, Counter[tuple[str, str]]] = {}  # by label, of every label that spans have

    def collect(document: Document) -> None:
        for span in document.entities or ():
            votes = coded.setdefault(span.label, Counter())
            if _is_coded_by_user(span):
                votes[span.text, str(span.code)] += 1

    corpus = Corpus(lambda _: read_documents(sources, settings, _SPANS), collect)
    total = corpus.check_all(describe(settings.data)).total
    for document in read_documents(coded_sources, task=_SPANS) if coded_sources else ():
        for span in document.entities or ():
            if span.code and span.label in coded:
                coded[span.label][span.text, span.code] += 1
    _check_labels(files, coded)
    linker = Linker(settings.terminology, settings.top)
    for label in files:
        linker.add_synonyms(label, coded.get(label, {}))
    linked = linker.link_all(read_documents(sources, settings, _SPANS))
    documents = output.write(progress.track(linked, "Linking", total))
    return LinkResult(output.path, documents, **linker.counts)
