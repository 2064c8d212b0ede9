"""Reads the folders of an INCEpTION or WebAnno project: `STAGE/DOCUMENT/USER.json`."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from geistmed.data.annotators import choose, warn_of_unannotated, without_labels
from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Read, ReadSettings
from geistmed.data.readers.cas import document_id
from geistmed.data.readers.jsonl import parse_json
from geistmed.data.streams import open_text
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)

CURATION, ANNOTATION = STAGES = ("curation", "annotation")  # in the order of their authority
IMPORT = "INITIAL_CAS"  # a document as it was imported, which nobody has annotated
DESCRIPTION = "exportedproject*.[jJ][sS][oO][nN]"

ReadFile = Callable[[Path, str], Iterator[Read]]


@dataclass
class _Files:
    """The files that a project has for one document."""

    by_stage: dict[str, dict[str, Path]] = field(default_factory=dict)  # and then by user
    source: Path | None = None


def _composed(name: str) -> str:
    """macOS may unpack a folder's name with its umlauts taken apart."""
    return unicodedata.normalize("NFC", name)


class _States:
    """How far the work on each document has got, as the project's description records it."""

    def __init__(self, project: Path) -> None:
        self._curation: dict[str, str] = {}
        self._annotation: dict[tuple[str, str], str] | None = None
        if (file := min(project.glob(DESCRIPTION), default=None)) is None:
            return
        with open_text(file) as stream:
            description = parse_json(stream.read(), file)
        try:
            for entry in description.get("source_documents") or ():
                self._curation[_composed(entry["name"])] = entry["state"]
            if (entries := description.get("annotation_documents")) is not None:
                # A manager can close a document that its annotator has given up.
                self._annotation = {
                    (_composed(entry["name"]), _composed(entry["user"])): (
                        "IGNORE" if entry.get("annotatorState") == "IGNORE" else entry["state"]
                    )
                    for entry in entries
                }
        except (AttributeError, KeyError, TypeError) as error:
            raise GeistmedError(
                f"{file} does not give the documents' states ({error!r}). Export the project again."
            ) from error

    def counts(self, stage: str, name: str, user: str, include_unfinished: bool) -> bool:
        """Says whether a version is read. An export that records no states has all of them read."""
        if stage == CURATION:
            is_finished = self._curation.get(_composed(name)) == "CURATION_FINISHED"
            return is_finished or include_unfinished or not self._curation
        if self._annotation is None:
            return True
        state = self._annotation.get((_composed(name), _composed(user)), "NEW")
        return state == "FINISHED" or (include_unfinished and state != "IGNORE")


def _is_project(folder: Path) -> bool:
    signs = (DESCRIPTION, f"{ANNOTATION}/*/{IMPORT}.*", f"{CURATION}/*/CURATION_USER.*")
    return any(any(folder.glob(sign)) for sign in signs)


def _sort_files(files: Sequence[Path], root: Path) -> tuple[dict[Path, _Files], list[Path]]:
    """Returns the files of each document, by `PROJECT/NAME`, and the files outside any project."""
    is_project, others = cache(_is_project), []
    documents: dict[Path, _Files] = defaultdict(_Files)
    top = type(root)(os.path.abspath(root))
    above = [folder.parent for folder in (top, top.parent) if folder.name in STAGES]
    for file in files:
        inner = file.relative_to(root)
        folders = (*above, *(top / folder for folder in reversed(inner.parents)))
        if (project := next(filter(is_project, folders), None)) is None:
            others.append(file)
            continue
        match (top / inner).relative_to(project).parts:
            case ("source", name):
                documents[project / name].source = file
            case (stage, name, user) if stage in STAGES and user.lower() != "typesystem.xml":
                if file.stem == IMPORT:
                    documents[project / name].source = file
                else:
                    documents[project / name].by_stage.setdefault(stage, {})[file.stem] = file
    return documents, others


@dataclass(frozen=True)
class _ProjectReader:
    settings: ReadSettings
    annotation: Annotation | None
    read_file: ReadFile

    def read(self, documents: Mapping[Path, _Files], root: Path) -> Iterator[Read]:
        states_of = cache(_States)
        versions = {
            place: self._versions(place.name, documents[place], states_of(place.parent))
            for place in sorted(documents)
        }
        begun = sum(bool(files.by_stage) for files in documents.values())
        finished = sum(map(bool, versions.values()))
        self._report(root, len(documents) - begun, begun - finished, finished)
        for place, by_user in versions.items():
            name, files = document_id(place.name), documents[place]
            if by_user:
                yield from self._agreed(by_user, name)
            elif self.annotation is None:  # only the text is needed, and any file has it
                annotated = (file for stage in files.by_stage.values() for file in stage.values())
                for read in self._agreed({"": files.source or next(annotated)}, name):
                    yield without_labels(read) if isinstance(read, Document) else read

    def _versions(self, name: str, files: _Files, states: _States) -> dict[str, Path]:
        """Returns the curated version if it counts, and else those of the annotators that do."""
        for stage in STAGES:
            counting = {
                user: file
                for user, file in files.by_stage.get(stage, {}).items()
                if states.counts(stage, name, user, self.settings.include_unfinished)
            }
            if counting:
                return counting
        return {}

    def _report(self, root: Path, untouched: int, unfinished: int, finished: int) -> None:
        remedy = "Finish them in INCEpTION, or pass --include-unfinished."
        if self.annotation is not None:
            if not finished and not unfinished:
                raise GeistmedError(
                    f"{root} is a project without annotations that can be read. Export it again "
                    "with UIMA CAS JSON as the secondary format."
                )
            if not finished:
                raise GeistmedError(
                    f"{root}: none of the annotated documents is finished. {remedy}"
                )
            warn_of_unannotated(root, untouched)
        if unfinished:
            fate = "left out" if self.annotation else "read without labels"
            log.warning(
                "%s: %s not marked as finished, and so %s. %s",
                *(root, count_of(unfinished, "document is", "documents are"), fate, remedy),
            )

    def _agreed(self, files: Mapping[str, Path], name: str) -> Iterator[Read]:
        """Reads each user's file, and yields the document as they agree on it."""
        reads = {user: list(self.read_file(file, name)) for user, file in files.items()}
        lengths = set(map(len, reads.values()))
        # In a format of sentences, each user's file holds many documents.
        for parallel in zip(*reads.values(), strict=False):
            versions = {}
            try:
                for user, read in zip(reads, parallel, strict=True):
                    if not isinstance(read, Document):
                        raise read
                    versions[user] = read
                chosen = choose(versions, self.settings, self.annotation)
                yield replace(chosen, id=name) if lengths == {1} else chosen
            except GeistmedError as error:
                yield error
        if len(lengths) > 1:
            yield GeistmedError(f"The annotators' files for {name} hold different texts.")


def read_projects(
    files: Sequence[Path],
    root: Path,
    settings: ReadSettings,
    annotation: Annotation | None,
    read_file: ReadFile,
) -> tuple[Iterator[Read] | None, list[Path]]:
    """Returns the documents of the projects among `files`, or None, and all the other files.

    `root` is the folder that the user named: a project, one that holds some, or a stage of one.
    `read_file` reads one file in whatever format it has, given the name of its document.
    """
    documents, others = _sort_files(files, root)
    reader = _ProjectReader(settings, annotation, read_file)
    return reader.read(documents, root) if documents else None, others
