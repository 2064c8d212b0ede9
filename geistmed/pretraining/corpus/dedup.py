"""The command `corpus dedup`, which removes near-duplicates."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from geistmed.claims import claim_file, claiming
from geistmed.data.corpora import JSON_LINES, corpus_paths, read_all
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data, input_paths
from geistmed.data.sheets import CSV_ENDINGS, staged_sheet
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, staged_file
from geistmed.pretraining.corpus.similarity import Vectors, exact_matches, minhash_matches
from geistmed.spool import Spool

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


class _Waiting(NamedTuple):
    """A document that waits beside the output until all have been compared."""

    id: str
    origin: str
    json: str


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
    pairs = claim_file(settings.pairs, inputs, CSV_ENDINGS) if settings.pairs else None

    against = list(read_all(settings.against or (), settings, "Reading"))
    with Spool[_Waiting](out.parent) as waiting:

        def texts() -> Iterator[str]:
            for document in chain(against, read_all(settings.corpus, settings, "Reading")):
                waiting.append(_Waiting(document.id, document.origin, document.to_json()))
                yield " ".join(document.texts)

        vectors = Vectors(texts())
        if method == "auto":
            method = "exact" if len(vectors) <= EXACT_LIMIT else "minhash"
        found = METHODS[method](vectors, settings.threshold + ROUNDING, len(against))
        matches = {match.removed: match for match in found}
        with staged_sheet(pairs, COLUMNS) as add_row, staged_file(out) as stream:
            for row in range(len(against), len(waiting)):
                this = waiting[row]
                if match := matches.get(row):
                    kept = waiting[match.kept]
                    add_row(this.id, this.origin, kept.id, kept.origin, f"{match.similarity:.4f}")
                else:
                    stream.write(this.json + "\n")

    count = len(vectors) - len(against)
    like_against = sum(match.kept < len(against) for match in matches.values())
    duplicates = len(matches) - like_against
    return DedupResult(out, method, count, count - len(matches), duplicates, like_against, pairs)
