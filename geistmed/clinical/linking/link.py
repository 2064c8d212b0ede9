"""The command `link`, which gives each span a code from the user's own terminology."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from geistmed import progress
from geistmed.claims import claiming
from geistmed.clinical.linking.matching import Match, Matcher
from geistmed.clinical.linking.terminology import Entry, read_terminology
from geistmed.clinical.linking.wording import plain
from geistmed.data.document import Document, Entity
from geistmed.data.formats import Annotation, ReadSettings, WriteSettings
from geistmed.data.locations import Data, as_sources, input_paths
from geistmed.data.reading import read_documents
from geistmed.data.writing import Output
from geistmed.errors import GeistmedError, listed, require_positive
from geistmed.outputs import PathLike
from geistmed.prediction.screening import ScreenedDocuments

log = logging.getLogger(__name__)

_SPANS = Annotation("entities")

# For each label a file or several, as a dict or as the strings of `--terminology LABEL=FILE`.
Terminologies = Mapping[str, PathLike | Sequence[PathLike]] | Sequence[str] | str


@dataclass(frozen=True)
class LinkSettings(ReadSettings, WriteSettings):
    """The arguments of `link`.

        LinkSettings("entities.jsonl", {"DRUG": "atc.csv"}, "drugs.xlsx", rows="entities")

    Attributes:
        data: Documents with spans: one or several paths, dicts, `Document`s, a DataFrame or a
            Dataset.
        terminology: For each label of the spans, a file or several. It is a dict, or strings of
            the form `LABEL=FILE`. Where entries are equally near, the earlier file wins.
        out: The file or folder to write. Its ending, or `out_format`, chooses the format.
        top: The number of candidates that each span gets.
        coded: Further documents whose coded spans serve as synonyms. They are not written.

    The keywords of `ReadSettings` and `WriteSettings` say how to read `data` and write the output.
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
        unmatched: The spans without a code because none is near.
    """

    out: Path
    documents: int
    linked: dict[str, int]
    kept: dict[str, int]
    ambiguous: dict[str, int]
    unmatched: dict[str, int]


def terminology_files(given: Terminologies) -> dict[str, list[Path]]:
    """Parses `--terminology`, and checks that the files exist, without reading them."""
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
    files_by_label = defaultdict(list)
    for label, name in pairs:
        if not (path := Path(name).expanduser()).is_file():
            raise GeistmedError(f"{name}: there is no such file. Check --terminology.")
        files_by_label[label].append(path)
    return dict(files_by_label)


class Linker:
    """Codes the spans of documents with the terminologies of their labels.

        linker = Linker(["DRUG=atc.csv", "DIAGNOSIS=icd.tsv", "DIAGNOSIS=terms.tsv"])
        for document in linker.link_all(documents):
            for span in document.entities:
                print(span.code, span.code_name, span.second_code, span.has_subcodes)

    Making one reads and checks all files, so make it before any long work. A span gets `code` (or
    None), `candidates`, `second_code` and `has_subcodes`. Spans with other labels, and those that
    the user has coded, stay as they are. A result depends only on its own document.

    Args:
        terminology: What `--terminology` gives, or a dict of each label's file or files.
        top: The number of candidates that each span gets.

    Attributes:
        labels: The labels that have a terminology.
        paths: All files, which an output must not overwrite.
    """

    def __init__(self, terminology: Terminologies, top: int = 5) -> None:
        require_positive(top=top)
        files = terminology_files(terminology)
        self.labels = tuple(files)
        self.paths = tuple(path for paths in files.values() for path in paths)
        self._top = top
        self._matchers = {
            label: Matcher([e for rank, f in enumerate(paths) for e in read_terminology(f, rank)])
            for label, paths in files.items()
        }

    def name(self, label: str, code: str) -> str | None:
        """Returns a code's title, or None if the label's terminology lacks the code."""
        return self._matchers[label].titles.get(code) if label in self._matchers else None

    def has_subcodes(self, label: str, code: str) -> bool:
        """Tells whether a code is a category, which the label's terminology divides further."""
        titles = self._matchers[label].titles if label in self._matchers else ()
        return any(other != code and other.startswith(code) for other in titles)

    def link(self, document: Document) -> Document:
        """Returns the document with its spans coded."""
        return document.edit_entities(map(self._linked, document.entities or ()))

    def link_all(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Yields each document with its spans coded, in order and in flat memory.

        It is faster than `link`, and may read some dozens of documents ahead.
        """
        return map(self.link, documents)

    def _linked(self, entity: Entity) -> Entity:
        if entity.label not in self._matchers or _is_coded_by_user(entity):
            return entity
        (match,) = self._matchers[entity.label].match([entity.text], self._top)
        divided = bool(match.code) and self.has_subcodes(entity.label, match.code or "")
        return replace(entity, code=match.code, candidates=match.candidates, has_subcodes=divided)


def _is_coded_by_user(entity: Entity) -> bool:
    """A code that is still its first candidate is from an earlier run, and is found anew."""
    is_ours = bool(entity.candidates) and entity.candidates[0].code == entity.code
    return bool(entity.code) and not is_ours


@dataclass
class _Spans:
    """The spans of one label: the distinct texts to link, and the codes that the user gave."""

    texts: dict[str, None] = field(default_factory=dict)
    votes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    spellings: dict[str, str] = field(default_factory=dict)

    def add(self, entity: Entity) -> None:
        if _is_coded_by_user(entity):
            self.add_synonym(entity)
        else:
            self.texts[entity.text] = None

    def add_synonym(self, entity: Entity) -> None:
        spelling = self.spellings.setdefault(plain(entity.text), entity.text)
        self.votes[spelling][str(entity.code)] += 1

    def synonyms(self, label: str, known_codes: set[str]) -> Iterator[Entry]:
        """Yields each coded text with its most frequent codes. They go before all other entries."""
        if unknown := {code for votes in self.votes.values() for code in votes} - known_codes:
            message = "These codes of %s spans are not in its terminology, and are no synonyms: %s."
            log.warning(message, label, listed(unknown, 5))
        for text, votes in self.votes.items():
            known = {code: count for code, count in votes.items() if code in known_codes}
            most = max(known.values(), default=0)
            yield from (Entry(code, text, rank=-1) for code in known if known[code] == most)


def _check_labels(wanted: Iterable[str], present: Mapping[str, _Spans]) -> None:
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
    files = terminology_files(settings.terminology)
    sources = as_sources(settings.data)
    coded_sources = [] if settings.coded is None else as_sources(settings.coded)
    all_files = [file for label_files in files.values() for file in label_files]
    output = Output(settings.out, settings, input_paths(*sources, *coded_sources, *all_files))
    output.require("entities")
    terminologies = {
        label: [entry for rank, file in enumerate(paths) for entry in read_terminology(file, rank)]
        for label, paths in files.items()
    }

    # The documents are read twice, so that only the spans' distinct texts are held in memory.
    spans: dict[str, _Spans] = defaultdict(_Spans)

    def collect(document: Document) -> None:
        output.writer.check(document)
        for entity in document.entities or ():
            spans[entity.label].add(entity)

    ScreenedDocuments(lambda _: read_documents(sources, settings, _SPANS), collect, False).count()
    for document in read_documents(coded_sources, task=_SPANS) if coded_sources else ():
        for entity in document.entities or ():
            if entity.code and entity.label in spans:
                spans[entity.label].add_synonym(entity)
    _check_labels(files, spans)
    matches: dict[tuple[str, str], Match] = {}
    for label in [label for label in files if label in spans]:
        entries, texts = terminologies.pop(label), list(spans[label].texts)
        entries += spans[label].synonyms(label, {entry.code for entry in entries})
        found = progress.track(Matcher(entries).match(texts, settings.top), "Linking", len(texts))
        matches.update(((label, text), match) for text, match in zip(texts, found, strict=True))

    outcomes = ("linked", "kept", "ambiguous", "unmatched")
    counts = {outcome: dict.fromkeys(files, 0) for outcome in outcomes}

    def linked(entity: Entity) -> Entity:
        if entity.label not in files:
            return entity
        if _is_coded_by_user(entity):
            counts["kept"][entity.label] += 1
            return entity
        match = matches[entity.label, entity.text]
        outcome = "linked" if match.code else "ambiguous" if match.is_ambiguous else "unmatched"
        counts[outcome][entity.label] += 1
        return replace(entity, code=match.code, candidates=match.candidates, code_system=None)

    documents = output.write(
        document.edit_entities(map(linked, document.entities or ()))
        for document in read_documents(sources, settings, _SPANS)
    )
    return LinkResult(output.path, documents, **counts)
