"""The folders of an INCEpTION or WebAnno project: `STAGE/DOCUMENT/USER.json`."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import PurePath

from geistmed.data.annotations import choose, warn_of_unannotated, without_labels
from geistmed.data.archives import absolute, matching
from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Read, ReadSettings
from geistmed.data.readers.cas import document_id
from geistmed.data.readers.jsonl import parse_json
from geistmed.data.streams import AnyPath, open_text, parent_of
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)

CURATION, ANNOTATION = STAGES = ("curation", "annotation")  # in the order of their authority
IMPORT = "INITIAL_CAS"  # a document as it was imported, which nobody has annotated
DESCRIPTION = "exportedproject*.[jJ][sS][oO][nN]"

ReadFile = Callable[[AnyPath, str], Iterator[Read]]
# The files of one document: by stage and then by user, and under IMPORT its unannotated one.
Files = dict[str, dict[str, AnyPath]]
Listing = dict[PurePath, AnyPath]  # a folder's files, by their paths from it


def _composed(name: str) -> str:
    """Join the umlauts that macOS may take apart when it unpacks a folder."""
    return unicodedata.normalize("NFC", name)


class _States:
    """How far the work on each document has got, as the project's description records it."""

    def __init__(self, project: AnyPath) -> None:
        self._curation: dict[str, str] = {}
        self._annotation: dict[tuple[str, str], str] | None = None
        if (file := next(iter(matching(project, DESCRIPTION)), None)) is None:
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

    def versions(self, name: str, files: Files, include_unfinished: bool) -> dict[str, AnyPath]:
        """Return the curated version if it counts, and else those of the annotators that do.

        An export that records no states has all of them count.
        """
        name = _composed(name)
        is_curated = not self._curation or self._curation.get(name) == "CURATION_FINISHED"
        if CURATION in files and (is_curated or include_unfinished):
            return files[CURATION]

        def counts(user: str) -> bool:
            if self._annotation is None:
                return True
            state = self._annotation.get((name, _composed(user)))
            return state == "FINISHED" or (include_unfinished and state != "IGNORE")

        return {user: file for user, file in files.get(ANNOTATION, {}).items() if counts(user)}


def _is_project(folder: AnyPath) -> bool:
    signs = (DESCRIPTION, f"{ANNOTATION}/*/{IMPORT}.*", f"{CURATION}/*/CURATION_USER.*")
    has_stage = any((folder / name).is_dir() for name in (*STAGES, "source"))  # a quicker look
    return has_stage and any(matching(folder, sign) for sign in signs)


def _project_above(root: AnyPath) -> tuple[AnyPath, PurePath]:
    """Return the project of which `root` is a stage or a document, and the way from it to there."""
    for stage, document in ((root, ""), (parent_of(root), root.name)):
        if stage.name in STAGES and _is_project(parent_of(stage)):
            return parent_of(stage), PurePath(stage.name, document)
    return root, PurePath()


def _sort_files(
    files: Listing, top: AnyPath, way: PurePath
) -> tuple[dict[PurePath, Files], Listing]:
    """Return the files of each document, by `PROJECT/NAME`, and the files outside any project."""
    is_project = cache(lambda folder: _is_project(top.joinpath(*folder.parts)))
    documents: dict[PurePath, Files] = defaultdict(dict)
    others = {}
    for inner, file in files.items():
        path = way / inner
        if (project := next(filter(is_project, reversed(path.parents)), None)) is None:
            others[inner] = file
            continue
        match path.relative_to(project).parts:
            case ("source", name):
                documents[project / name][IMPORT] = {"": file}
            case (stage, name, user) if stage in STAGES and user.lower() != "typesystem.xml":
                if file.stem == IMPORT:
                    documents[project / name][IMPORT] = {"": file}
                else:
                    documents[project / name].setdefault(stage, {})[file.stem] = file
    return documents, others


def _report(root: AnyPath, total: int, begun: int, finished: int, needs_labels: bool) -> None:
    """Tell the user of the documents whose labels are not read."""
    remedy = "Finish them in INCEpTION, or pass --include-unfinished."
    if needs_labels:
        if not begun:
            raise GeistmedError(
                f"{root} is a project without annotations that can be read. Export it again "
                "with UIMA CAS JSON as the secondary format."
            )
        if not finished:
            raise GeistmedError(f"{root}: none of the annotated documents is finished. {remedy}")
        warn_of_unannotated(root, total - begun)
    if begun > finished:
        are = count_of(begun - finished, "document is", "documents are")
        fate = "left out" if needs_labels else "read without labels"
        log.warning("%s: %s not marked as finished, and so %s. %s", root, are, fate, remedy)


def _document(read: Read) -> Document:
    if isinstance(read, GeistmedError):
        raise read
    return read


def read_projects(
    files: Listing,
    root: AnyPath,
    settings: ReadSettings,
    annotation: Annotation | None,
    read_file: ReadFile,
) -> tuple[Iterator[Read] | None, Listing]:
    """Return the documents of the projects among `files`, or None, and all the other files.

    `root` is the folder that the user named: a project, one that holds some, or a stage of one.
    `read_file` reads one file in whatever format it has, given the name of its document.
    """
    top, way = _project_above(absolute(root))
    documents, others = _sort_files(files, top, way)

    def agreed(by_user: Mapping[str, AnyPath], name: str) -> Iterator[Read]:
        """Read each user's file. In a format of sentences, it holds many documents."""
        reads = [list(read_file(file, name)) for file in by_user.values()]
        for parallel in zip(*reads, strict=False):
            try:
                versions = dict(zip(by_user, map(_document, parallel), strict=True))
                chosen = choose(versions, settings, annotation)
                yield chosen if reads[0][1:] else replace(chosen, id=name)
            except GeistmedError as error:
                yield error
        if len(set(map(len, reads))) > 1:
            yield GeistmedError(f"The annotators' files for {name} hold different texts.")

    def read() -> Iterator[Read]:
        states = cache(lambda project: _States(top.joinpath(*project.parts)))
        unfinished = settings.include_unfinished
        counting = {
            place: states(place.parent).versions(place.name, documents[place], unfinished)
            for place in sorted(documents)
        }
        begun = sum(own.keys() != {IMPORT} for own in documents.values())
        finished = sum(map(bool, counting.values()))
        _report(root, len(documents), begun, finished, annotation is not None)
        for place, by_user in counting.items():
            name, own = document_id(place.name), documents[place]
            if by_user:
                yield from agreed(by_user, name)
            elif annotation is None:  # only the text is needed, and any file has it
                file, *_ = (own.get(IMPORT) or next(iter(own.values()))).values()
                for one in agreed({"": file}, name):
                    yield without_labels(one) if isinstance(one, Document) else one

    return read() if documents else None, others
