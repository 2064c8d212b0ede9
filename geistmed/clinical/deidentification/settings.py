"""The options of `corpus anonymize`."""

from collections.abc import Sequence
from dataclasses import dataclass

from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data
from geistmed.outputs import PathLike


@dataclass(frozen=True)
class AnonymizeSettings(ReadSettings):
    """What `anonymize` reads, replaces and writes.

        AnonymizeSettings("letters/", "anonymized.jsonl", review="review.csv")

    In Python, `corpus`, `known` and `gold` may also be data in memory.

    Attributes:
        corpus: The letters: files, folders, globs or Hub datasets.
        out: A JSON Lines file, or FOLDER/ for a text file for each letter.
        model: An entity model's folder or Hub id. By default it is the ready model `deid`.
        review: A CSV file that lists each replacement. It holds the identifiers.
        leave: A label that is not replaced. There may be several.
        keep_ids: Copy the ids, unchecked, in place of numbers. An id is often a file's name, and
            that a patient's.
        keep_labels: Copy the documents' class labels, unchecked.
        device: auto, cpu, cuda or mps.
        max_length: The most tokens that the model reads at once.
        replace: labels, or surrogates: made-up values and shifted dates.
        key: The file of a secret that makes surrogates and pseudonyms the same in every run. It is
            made if it is absent.
        known: A table of each patient's names, dates and numbers. It needs `--group-column`.
        use_spans: Replace the input's own spans, and search for no others.
        gold: Letters with marked identifiers, on which to measure what stays.
        found: A JSON Lines file for the originals with the findings as spans, to be corrected.
        patterns_only: Use no model. Most names and places then stay.
        min_probability: The probability of being any identifier from which a word is replaced.
        always: A list of staff, wards and towns that always go, one on each line.
        never: A list of words and phrases that stay, one on each line.
        keep_column: Another column to copy, unchecked. There may be several.
        skip_bad: Leave out documents that cannot be read, and list them.
        resume: Go on from where an interrupted run with the same `--out` stopped.
        report: An HTML file for the record of the run and the marked letters. It holds the
            identifiers.
        workers: The number of processes. By default a corpus that is large enough gets one for each
            usable core, as far as the memory allows, and a GPU gets one.
        group_column: The column that says which patient a letter is of. A pseudonym takes its
            place.
    """

    corpus: Data
    out: PathLike
    model: PathLike | None = None
    review: PathLike | None = None
    leave: str | Sequence[str] = ()
    keep_ids: bool = False
    keep_labels: bool = False
    device: str = "auto"
    max_length: int | None = None
    replace: str = "labels"
    key: PathLike | None = None
    known: Data | None = None
    use_spans: bool = False
    gold: Data | None = None
    found: PathLike | None = None
    patterns_only: bool = False
    min_probability: float | None = None
    always: PathLike | None = None
    never: PathLike | None = None
    keep_column: str | Sequence[str] = ()
    skip_bad: bool = False
    resume: bool = False
    report: PathLike | None = None
    workers: int | None = None
