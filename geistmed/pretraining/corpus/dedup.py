"""The command `corpus dedup`, which removes near-duplicates."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from geistmed.claims import claim_file, claiming
from geistmed.data.corpora import JSON_LINES, corpus_paths, read_all
from geistmed.data.document import Document
from geistmed.data.locations import Data, input_paths
from geistmed.data.reading import ReadSettings
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, staged_file
from geistmed.pretraining.corpus.sheets import CSV, staged_sheet
from geistmed.pretraining.corpus.similarity import Match, Vectors, exact_matches, minhash_matches

METHODS = {"exact": exact_matches, "minhash": minhash_matches}
EXACT_LIMIT = 20_000
# Rounding must not lift a cosine that equals the threshold above it.
ROUNDING = 1e-9
COLUMNS = ("removed_id", "removed_origin", "similar_id", "similar_origin", "similarity")


@dataclass(frozen=True)
class DedupSettings(ReadSettings):
    """The arguments of `dedup`.

        DedupSettings("letters", "unique.jsonl", against="test.jsonl", pairs="pairs.csv")

    Attributes:
        corpus: Files, folders, globs or Hub datasets.
        out: The JSON Lines file to write.
        threshold: The highest cosine similarity at which a document stays.
        method: exact, minhash, or auto, which is exact up to 20,000 documents.
        against: Also remove what resembles a document of this test set.
        pairs: List each removed document with its nearest match, as CSV.
    """

    corpus: Data
    out: PathLike
    threshold: float = 0.75
    method: str = "auto"
    against: Data | None = None
    pairs: PathLike | None = None


@dataclass(frozen=True)
class DedupResult:
    """What `dedup` has kept and removed.

        print(f"Kept {result.kept} of {result.documents} documents.")

    Attributes:
        out: The file with the documents that stay.
        method: The method that was used, `exact` or `minhash`.
        documents: The number of documents in the corpus.
        kept: The number of documents that stay.
        duplicates: The number of removed documents whose nearest match is a kept one.
        like_against: The number of removed documents whose nearest match is in `against`.
        pairs: The list of the matches, if one was asked for.
    """

    out: Path
    method: str
    documents: int
    kept: int
    duplicates: int
    like_against: int
    pairs: Path | None


@claiming()
def dedup(settings: DedupSettings) -> DedupResult:
    """Remove each document that is too like a kept one before it, or like one of `against`.

        result = dedup(DedupSettings(["Die Wunde heilt.", "Die Wunde heilt!"], "unique.jsonl"))
        result.kept  # 1

    Args:
        settings: The corpus, the output file and the options.
    """
    if not 0 < settings.threshold < 1:
        raise GeistmedError(f"--threshold must lie between 0 and 1, and not {settings.threshold}.")
    if (method := settings.method.lower()) not in ("auto", *METHODS):
        raise GeistmedError(f"--method must be auto, exact or minhash, and not {method!r}.")
    inputs = corpus_paths(settings.corpus) + input_paths(settings.against)
    out = claim_file(settings.out, inputs, JSON_LINES)
    pairs = claim_file(settings.pairs, inputs, CSV) if settings.pairs else None

    against = list(read_all(settings.against or (), settings, "Reading"))

    def documents(title: str) -> Iterator[Document]:
        yield from against
        yield from read_all(settings.corpus, settings, title)

    vectors = Vectors(" ".join(document.texts) for document in documents("Reading"))
    if method == "auto":
        method = "exact" if len(vectors) <= EXACT_LIMIT else "minhash"
    find_matches, threshold = METHODS[method], settings.threshold + ROUNDING
    matches = {match.removed: match for match in find_matches(vectors, threshold, len(against))}

    count = len(vectors) - len(against)
    _write(documents("Writing"), range(len(against), len(vectors)), matches, out, pairs)
    like_against = sum(match.kept < len(against) for match in matches.values())
    duplicates = len(matches) - like_against
    return DedupResult(out, method, count, count - len(matches), duplicates, like_against, pairs)


def _write(
    documents: Iterator[Document],
    corpus_rows: range,
    matches: dict[int, Match],
    out: Path,
    pairs: Path | None,
) -> None:
    """Write the corpus's documents that stay, and list each of the others with its match."""
    partners = {match.kept: ("", "") for match in matches.values()}
    row = -1
    with staged_sheet(pairs, COLUMNS) as add_row, staged_file(out) as stream:
        for row, document in enumerate(documents):
            if row in partners:
                partners[row] = document.id, document.origin
            if match := matches.get(row):
                similarity = f"{match.similarity:.4f}"
                add_row(document.id, document.origin, *partners[match.kept], similarity)
            elif row in corpus_rows:
                stream.write(document.to_json() + "\n")
        if row != corpus_rows.stop - 1:
            raise GeistmedError("The corpus changed while it was read. Run the command again.")
