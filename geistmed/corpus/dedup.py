"""`geistmed corpus dedup`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from geistmed.claims import claim_file, claiming
from geistmed.corpus.exact import Match, exact_matches
from geistmed.corpus.minhash import minhash_matches
from geistmed.corpus.sheets import CSV, staged_sheet
from geistmed.corpus.vectors import Vectors
from geistmed.data.corpora import JSON_LINES, corpus_paths, read_all
from geistmed.data.document import Document
from geistmed.data.locations import input_paths
from geistmed.data.reading import ReadSettings
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, staged_file

METHODS = {"exact": exact_matches, "minhash": minhash_matches}
EXACT_LIMIT = 20_000
# Rounding must not lift a cosine that equals the threshold above it.
ROUNDING = 1e-9
COLUMNS = ("removed_id", "removed_origin", "similar_id", "similar_origin", "similarity")


@dataclass(frozen=True)
class DedupSettings(ReadSettings):
    corpus: Sequence[PathLike]
    out: PathLike
    threshold: float = 0.75
    method: str = "auto"  # "exact" up to 20,000 documents, and "minhash" beyond
    against: Sequence[PathLike] = ()
    pairs: PathLike | None = None


@dataclass(frozen=True)
class DedupResult:
    out: Path
    method: str
    documents: int
    kept: int
    duplicates: int  # removed, and nearest to a kept document
    like_against: int  # removed, and nearest to a document of `against`
    pairs: Path | None


@claiming()
def dedup(settings: DedupSettings) -> DedupResult:
    """Remove each document that is too like a kept one before it, or like one of `against`."""
    if not 0 < settings.threshold < 1:
        raise GeistmedError(f"--threshold must lie between 0 and 1, and not {settings.threshold}.")
    if (method := settings.method.lower()) not in ("auto", *METHODS):
        raise GeistmedError(f"--method must be auto, exact or minhash, and not {method!r}.")
    inputs = corpus_paths(settings.corpus) + input_paths(*settings.against)
    out = claim_file(settings.out, inputs, JSON_LINES)
    pairs = claim_file(settings.pairs, inputs, CSV) if settings.pairs else None

    against = list(read_all(settings.against, settings, "Reading"))

    def documents(title: str) -> Iterator[Document]:
        yield from against
        yield from read_all(settings.corpus, settings, title)

    vectors = Vectors(f"{one.text} {one.text_pair or ''}" for one in documents("Reading"))
    if method == "auto":
        method = "exact" if len(vectors) <= EXACT_LIMIT else "minhash"
    found = METHODS[method](vectors, settings.threshold + ROUNDING, len(against))
    matches = {match.removed: match for match in found}

    count = len(vectors) - len(against)
    _write(documents("Writing"), range(len(against), len(vectors)), matches, out, pairs)
    like_against = sum(match.kept < len(against) for match in matches.values())
    duplicates = len(matches) - like_against
    return DedupResult(out, method, count, count - len(matches), duplicates, like_against, pairs)


def _write(
    documents: Iterator[Document],
    own: range,
    matches: dict[int, Match],
    out: Path,
    pairs: Path | None,
) -> None:
    partners = {match.kept: ("", "") for match in matches.values()}
    row = -1
    with staged_sheet(pairs, COLUMNS) as add_row, staged_file(out) as stream:
        for row, document in enumerate(documents):
            if row in partners:
                partners[row] = document.id, document.origin
            if match := matches.get(row):
                similarity = f"{match.similarity:.4f}"
                add_row(document.id, document.origin, *partners[match.kept], similarity)
            elif row in own:
                stream.write(document.to_json() + "\n")
        if row != own.stop - 1:
            raise GeistmedError("The corpus changed while it was read. Run the command again.")
