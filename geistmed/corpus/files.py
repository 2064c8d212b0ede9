"""Reading several corpora as one, and keeping outputs away from them."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from geistmed import progress
from geistmed.data.document import Document
from geistmed.data.reading import ReadSettings, read_corpus, source_files
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, check_file

# Under another name, the output would be read back as another format. A device has no ending.
JSON_LINES = (".jsonl", ".ndjson", ".json", "")


def corpus_files(corpus: Sequence[PathLike]) -> list[Path]:
    """Call before any long work."""
    if isinstance(corpus, str | Path) or not corpus:
        raise GeistmedError("Give the corpus as a list of one or more files or folders.")
    return [file for source in corpus for file in source_files(source)]


def check_outputs(
    corpus: Sequence[PathLike], *outputs: tuple[PathLike | None, Sequence[str]]
) -> list[Path | None]:
    """Call before any long work, with each file to write, or None, and the endings it may have."""
    inputs = corpus_files(corpus)
    folders = [Path(source).expanduser().resolve() for source in corpus]
    for given, endings in outputs:
        if given is None:
            continue
        file = check_file(given, inputs)
        if file.suffix.lower() not in endings:
            raise GeistmedError(f"{file} needs the ending {' or '.join(filter(None, endings))}.")
        if set(folders) & set(file.resolve().parents):
            raise GeistmedError(
                f"{file} lies in an input folder, and would become part of that corpus. "
                "Choose a place outside it."
            )
    return [None if given is None else Path(given) for given, _ in outputs]


def read_all(corpus: Sequence[PathLike], settings: ReadSettings, title: str) -> Iterator[Document]:
    documents = chain.from_iterable(_read_some(source, settings) for source in corpus)
    return progress.track(documents, title)


def _read_some(source: PathLike, settings: ReadSettings) -> Iterator[Document]:
    documents = read_corpus(source, settings)
    if (first := next(documents, None)) is None:
        raise GeistmedError(f"{source} holds no documents.")
    return chain([first], documents)
