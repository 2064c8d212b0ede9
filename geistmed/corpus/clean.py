"""`geistmed corpus clean`."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from geistmed.claims import claim_file, claiming
from geistmed.corpus.rules import MIN_LENGTH, Cleaner
from geistmed.data.corpora import JSON_LINES, corpus_paths, read_all
from geistmed.data.reading import ReadSettings
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, staged_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CleanSettings(ReadSettings):
    """0 switches a rule off."""

    corpus: Sequence[PathLike]
    out: PathLike
    min_length: int = MIN_LENGTH
    min_character_count: int = 3
    require_stop_word: bool = False


@dataclass(frozen=True)
class CleanResult:
    out: Path
    documents: int  # read
    kept: int
    short_documents: int
    rare_characters: int  # occurrences
    sentences_without_stop_word: int
    removed_characters: str  # each of them once


@claiming()
def clean(settings: CleanSettings) -> CleanResult:
    """Apply the cleaning rules, and write what remains as JSON Lines."""
    if min(settings.min_length, settings.min_character_count) < 0:
        raise GeistmedError("--min-length and --min-character-count must be 0 or more.")
    out = claim_file(settings.out, corpus_paths(settings.corpus), JSON_LINES)
    rare = _rare_characters(settings)
    cleaner = Cleaner(
        min_length=settings.min_length,
        rare_characters=rare,
        require_stop_word=settings.require_stop_word,
    )
    kept = unlabelled = 0
    with staged_file(out) as stream:
        for document in read_all(settings.corpus, settings, "Cleaning"):
            if (texts := cleaner.clean(document.texts)) is None:
                continue
            if texts[0] != document.text:
                unlabelled += bool(document.entities)
                document = replace(document, text=texts[0], entities=None, evidence={})
            if len(texts) > 1:
                document = replace(document, text_pair=texts[1])
            stream.write(document.to_json() + "\n")
            kept += 1
    if unlabelled:
        log.warning("%d texts changed, and lost their entities, whose offsets moved.", unlabelled)
    if not kept:
        log.warning("No document is left. Lower --min-length, or check the text column.")
    counts = cleaner.counts
    return CleanResult(
        out,
        kept + counts["short_documents"],
        kept,
        counts["short_documents"],
        counts["rare_characters"],
        counts["sentences_without_stop_word"],
        rare,
    )


def _rare_characters(settings: CleanSettings) -> str:
    if settings.min_character_count <= 1:
        return ""
    seen = Counter[str]()
    for document in read_all(settings.corpus, settings, "Counting characters"):
        seen.update(unicodedata.normalize("NFC", " ".join(document.texts)))
    # White space stays, or the words around it would run together.
    visible = (letter for letter in sorted(seen) if not letter.isspace())
    rare = "".join(letter for letter in visible if seen[letter] < settings.min_character_count)
    if ordinary := re.findall("[0-9A-Za-zÄÖÜäöüß]", rare):
        log.warning(
            "Ordinary letters or digits are rare in so little text, and are removed: %s. "
            "--min-character-count 0 keeps them.",
            " ".join(ordinary),
        )
    return rare
