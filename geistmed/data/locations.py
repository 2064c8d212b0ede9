"""Sources of data: files on this machine, datasets on the Hub, and data in memory."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geistmed.data.document import Document
from geistmed.errors import GeistmedError, require_extra
from geistmed.outputs import PathLike

# A path (of a file, a folder or a zip, a glob, or `hf:owner/name`), several paths, or data in
# memory: strings, dicts or Documents, a DataFrame, or a `datasets.Dataset`.
Data = PathLike | Iterable[Any]

HUB_PREFIX = "hf:"
_HUB_ID = r"\w[\w.-]*(?:/\w[\w.-]*)?"
_HUB_SOURCE = re.compile(
    rf"(?P<id>{_HUB_ID})(?:@(?P<revision>[^,\s]+))?"
    r"(?:,config=(?P<config>[^,]+)|,split=(?P<split>[^,]+))*"
)
HIDDEN = (".", "~$", "__MACOSX")  # `~$` starts the lock file of an open workbook
_ENDING = r"\.(txt|md|(nd)?jsonl?|[ct]sv|xlsx?|docx?|pdf|xm[il]|conllu?|parquet|zip|[gx]z|bz2|zst)"
_FILE_NAME = re.compile(rf"{_ENDING}\Z", re.IGNORECASE)
# These marks end no sentence: `Meine Briefe.csv.`, `Meine Briefe/..`, `Meine Briefe/202?`.
_PATH_END = re.compile(rf"({_ENDING}\.|[/\\]\.+|[/\\]\S*\?)\Z", re.IGNORECASE)
_EIGHT_WORDS = re.compile(r"(?:[^\s/\\]+\s+){7}[^\s/\\]")
_TEXT_RULE = (
    "In Python, a string is a text if it has several lines or eight words, or ends a sentence with "
    '".", "!" or "?". Give any other text as {"text": ...}.'
)


@dataclass(frozen=True, eq=False, repr=False)
class InMemory:
    """Data in memory that can be read several times. Its name shows none of its text."""

    rows: Iterable[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows)

    def __repr__(self) -> str:
        return "data in memory"


@dataclass(frozen=True)
class NamedFiles:
    """Files that were named among others, as a shell expands `letters/*.txt`, as one source."""

    files: tuple[Path, ...]

    def __iter__(self) -> Iterator[Path]:
        return iter(self.files)

    def __str__(self) -> str:
        return str(self.files[0]) if len(self.files) == 1 else f"{len(self.files):,} files"


Source = PathLike | InMemory | NamedFiles


@dataclass(frozen=True)
class HubSource:
    """The parts of `hf:owner/name@revision,config=name,split=name`."""

    id: str
    revision: str | None
    config: str | None
    split: str | None


def is_data_frame(data: object) -> bool:
    return hasattr(data, "itertuples")  # pandas need not be installed, and is slow to import


def is_dataset(data: object) -> bool:
    return hasattr(data, "with_format") and not isinstance(data, Mapping)


def check_rows(data: object) -> None:
    """Refuse an object whose iteration gives no rows, such as a dict, which gives its keys."""
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise GeistmedError(
            f"An object of the type {type(data).__name__} cannot be read as data. Give a list of "
            "strings, dicts or Documents, a DataFrame, or one split of a dataset, such as "
            'dataset["train"].'
        )


def _is_text(string: str) -> bool:
    """Say whether a string has several lines or eight words, or is a sentence."""
    string = string.strip()
    is_long = bool(_EIGHT_WORDS.match(string)) and not _FILE_NAME.search(string[-10:])
    is_sentence = is_long or (" " in string and string.endswith((".", "!", "?")))
    return "\n" in string or (is_sentence and not _PATH_END.search(string[-100:]))


def _is_source(item: object) -> bool:
    is_table = is_data_frame(item) or is_dataset(item)
    return is_table or isinstance(item, str | os.PathLike | InMemory | NamedFiles)


def _as_source(item: Any) -> Source:
    if is_data_frame(item) or is_dataset(item):
        return InMemory(item)
    return InMemory([item]) if isinstance(item, str) and _is_text(item) else item


def as_sources(data: Data) -> list[Source]:
    """List the sources of some data. One string and a list of that string give the same.

    Strings are paths, unless at least one of them is a text. So a mistyped path is an error.
    """
    if _is_source(data):
        return [_as_source(data)]
    if isinstance(data, Document):
        return [InMemory([data])]
    check_rows(data)
    items: list[Any] = list(data)  # type: ignore[arg-type]
    if not all(map(_is_source, items)):
        return [InMemory(items)]
    if not (all(isinstance(item, str) for item in items) and any(map(_is_text, items))):
        return [_as_source(item) for item in items]
    for number, item in enumerate(items, 1):
        if _FILE_NAME.search(item[-10:]) and "\n" not in item:
            raise GeistmedError(
                f"Item {number} of the data ends like a file's name, but other items are texts. "
                'Give either paths or texts, or give each text as {"text": ...}.'
            )
    return [InMemory(items)]


def _shown(source: Source) -> str:
    """Name a source in a message. Several words that are no evident path may be from a letter."""
    if not isinstance(source, str):
        return str(source)
    path, words = os.path.expanduser(source), len(source.split())
    is_file_name = words < 2 or (words < 8 and _FILE_NAME.search(source))
    is_path = is_file_name or os.path.exists(path) or os.path.isdir(os.path.dirname(path))
    return source if is_path else f"A string of {words:,} words"


def hub_source(source: Source) -> HubSource | None:
    """Parse the name of a Hub dataset. It needs the prefix, so a mistyped path is never sent."""
    given = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if not given.startswith(HUB_PREFIX):
        return None
    if not (match := _HUB_SOURCE.fullmatch(given.removeprefix(HUB_PREFIX))):
        raise GeistmedError(
            f"{_shown(given)} names no Hub dataset. Write hf:OWNER/NAME, and add @REVISION, "
            ",config=NAME and ,split=NAME as needed."
        )
    return HubSource(**match.groupdict())


def hub_dataset_id(data: Data) -> str | None:
    """Return `owner/name` if the data is one dataset on the Hub."""
    sources = as_sources(data)
    hub = hub_source(sources[0]) if len(sources) == 1 else None
    return hub.id if hub else None


def is_hub_id(name: str) -> bool:
    from huggingface_hub.errors import HFValidationError  # slow to import, and reading needs none
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return name.isascii()


def source_name(data: Data) -> str:
    """Return a name for the data that is safe to publish: it holds no folder and no text."""
    match as_sources(data):
        case [NamedFiles(files=[file])]:
            return file.name
        case [InMemory() | NamedFiles() as source]:
            return str(source)
        case [str() | os.PathLike() as path]:
            return hub_dataset_id(path) or Path(os.path.abspath(path)).name
        case sources:
            return f"{len(sources):,} sources"


def describe(data: Data) -> str:
    """Return a name for the data in a message: its paths as they were given, and never a text."""
    return ", ".join(map(_shown, as_sources(data))) or "The empty list"


def source_root(source: PathLike) -> Path:
    """Return the file or the folder itself, or the folder that a glob starts from."""
    path = Path(os.path.expanduser(source))
    while not path.exists() and re.search(r"[*?[]", str(path)):
        path = path.parent
    return path


def files_below(folder: Path, visited: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files in and below a folder that are not hidden, in any order."""
    if (real := folder.resolve()) in visited:  # a link that leads in a circle
        return
    for path in folder.iterdir():
        if path.name.startswith(HIDDEN):
            continue
        if path.is_dir():
            yield from files_below(path, visited | {real})
        elif path.is_file():
            yield path


def _not_found(source: PathLike) -> GeistmedError:
    given, name, hint = os.fspath(source), _shown(source), ""
    if name != given:
        hint = f" {_TEXT_RULE}"
    elif "/" in given and re.fullmatch(_HUB_ID, given) and not Path(given).parent.exists():
        hint = f" For a dataset on the Hub, write hf:{given}."
    return GeistmedError(f"{name or repr(name)}: no such file or folder.{hint}")


def _files_at(given: PathLike) -> list[Path]:
    path = os.path.expanduser(given)
    if os.path.isfile(path):
        return [Path(path)]
    if os.path.exists(path) and not os.path.isdir(path):
        raise GeistmedError(f"{given} is a pipe or a device. Save the data to a file first.")
    matches = [path] if os.path.isdir(path) else glob.glob(path, recursive=True)
    if not matches:
        raise _not_found(given)
    files = {match for match in map(Path, matches) if match.is_file()}
    for folder in filter(Path.is_dir, map(Path, matches)):
        files.update(files_below(folder))
    if not files:
        raise GeistmedError(f"{given} is empty: it holds no files.")
    return sorted(files, key=lambda file: file.parts)  # Windows would sort without regard to case


def source_files(data: Data) -> list[Path]:
    """List the files of each source in sorted order. The Hub and data in memory have none."""
    files: list[Path] = []
    for source in as_sources(data):
        if isinstance(source, NamedFiles):
            files += source.files
        elif hub_source(source):
            require_extra("datasets", "datasets")
        elif not isinstance(source, InMemory):
            files += _files_at(source)
    return files


def input_paths(*inputs: Data | None) -> list[Path]:
    """List the files and the folders that the inputs stand for, which no output may touch."""
    sources = [source for data in inputs if data is not None for source in as_sources(data)]
    files = [file for source in sources for file in source_files(source)]
    paths = (source for source in sources if isinstance(source, str | os.PathLike))
    return [*files, *filter(Path.is_dir, (Path(path).expanduser() for path in paths))]
