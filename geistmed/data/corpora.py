"""Reading several corpora as one."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from geistmed import progress
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.data.groups import group_of
from geistmed.data.locations import input_paths
from geistmed.data.reading import ReadSettings, read_corpus
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike

# Under another name, the output would be read back as another format. A device has no ending.
JSON_LINES = (".jsonl", ".ndjson", ".json", "")


def corpus_paths(corpus: Sequence[PathLike]) -> list[Path]:
    """Call before any long work."""
    if isinstance(corpus, str | Path) or not corpus:
        raise GeistmedError("Give the corpus as a list of one or more files or folders.")
    return input_paths(*corpus)


def read_all(
    corpus: Sequence[PathLike], settings: ReadSettings, title: str, whole: bool = False
) -> Iterator[Document]:
    """Several files by name are letters, as a shell's `*` gives them. With `whole`, so is one."""
    alone = not whole and sum(Path(source).is_file() for source in corpus) < 2
    own = (_read_some(source, settings, alone) for source in corpus)
    return progress.track(chain.from_iterable(own), title)


def _read_some(source: PathLike, settings: ReadSettings, alone: bool) -> Iterator[Document]:
    documents = read_corpus(source, settings, alone)
    if (first := next(documents, None)) is None:
        raise GeistmedError(f"{source} holds no documents.")
    return chain([first], documents)


def keyed_texts(source: PathLike, settings: ReadSettings) -> Iterator[tuple[int, str]]:
    """Each text with a hash: of its patient if there is a `group_column`, else of itself."""
    for document in read_corpus(source, settings):
        check_text(document)
        text, column = "\n\n".join(filter(None, document.texts)), settings.group_column
        if text and not text.isspace():
            yield text_key(group_of(document, column) if column else text), text


def read_texts(source: PathLike, settings: ReadSettings) -> Iterator[str]:
    return (text for _, text in keyed_texts(source, settings))


def text_key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
