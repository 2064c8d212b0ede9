"""Reading the sources of a corpus as one, so that every command sees the same documents."""

import hashlib
import os
from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path

from geistmed import progress
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.data.formats import ReadSettings
from geistmed.data.groups import group_of
from geistmed.data.locations import Data, NamedFiles, Source, as_sources, input_paths
from geistmed.data.readers import text as plain_text
from geistmed.data.reading import LETTER_SUFFIXES, MAX_LETTER_BYTES, read_corpus
from geistmed.data.streams import is_larger, suffix_of
from geistmed.errors import GeistmedError

# Under another name, the output would be read back as another format. A device has no ending.
JSON_LINES = (".jsonl", ".ndjson", ".json", "")


def corpus_paths(corpus: Data) -> list[Path]:
    """List the files and folders of a corpus. This finds a mistyped path before any long work."""
    if not (sources := as_sources(corpus)):
        raise GeistmedError("The corpus is empty. Give one or more files, folders or texts.")
    return input_paths(*sources)


def _as_file(source: Source) -> Path | None:
    if isinstance(source, str | os.PathLike) and os.path.isfile(os.path.expanduser(source)):
        return Path(source).expanduser()
    return None


def _is_letter(source: Source) -> bool:
    if (file := _as_file(source)) is None:
        return False
    if suffix_of(file) in plain_text.SUFFIXES:
        return not is_larger(file, MAX_LETTER_BYTES)
    return suffix_of(file) in LETTER_SUFFIXES


def corpus_sources(corpus: Data, join_letters: bool = True) -> list[Source]:
    """List the sources of a corpus, each of which reads the same alone as among the others.

    A text file that is the only file named holds many documents. Several are letters, as a shell
    expands `letters/*.txt`, and with `join_letters` they become one source, as their folder is.
    """
    sources = as_sources(corpus)
    if sum(_as_file(source) is not None for source in sources) < 2:
        return sources
    joined: list[Source] = []
    for are_letters, neighbours in groupby(sources, _is_letter):
        if are_letters and join_letters:
            joined.append(NamedFiles(tuple(filter(None, map(_as_file, neighbours)))))
        else:
            for source in neighbours:
                joined.append(NamedFiles((file,)) if (file := _as_file(source)) else source)
    return joined


def read_all(corpus: Data, settings: ReadSettings, title: str) -> Iterator[Document]:
    """Read every source of a corpus in turn, with a progress bar. An empty one is an error."""
    each_source = (_read_source(source, settings) for source in corpus_sources(corpus))
    return progress.track(chain.from_iterable(each_source), title)


def _read_source(source: Source, settings: ReadSettings) -> Iterator[Document]:
    documents = read_corpus(source, settings)
    if (first := next(documents, None)) is None:
        raise GeistmedError(f"{source} holds no documents.")
    return chain([first], documents)


def keyed_texts(corpus: Data, settings: ReadSettings) -> Iterator[tuple[int, str]]:
    """Yield each text with a hash: of its patient if there is a `group_column`, else of itself."""
    column = settings.group_column
    for source in corpus_sources(corpus):
        for document in read_corpus(source, settings):
            check_text(document)
            text = "\n\n".join(filter(None, document.texts))
            if text and not text.isspace():
                yield text_key(group_of(document, column) if column else text), text


def read_texts(corpus: Data, settings: ReadSettings) -> Iterator[str]:
    """Yield the texts of a corpus that are not blank."""
    return (text for _, text in keyed_texts(corpus, settings))


def text_key(text: str) -> int:
    """Return a 64-bit hash of a text that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
