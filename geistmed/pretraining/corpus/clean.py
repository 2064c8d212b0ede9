"""The command `corpus clean`, which applies the cleaning rules to a corpus."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from geistmed.claims import claim_file, claiming
from geistmed.data.corpora import JSON_LINES, corpus_paths, read_all
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data
from geistmed.data.words import STOP_WORDS, split_sentences
from geistmed.errors import GeistmedError, count_of, listed
from geistmed.outputs import PathLike, staged_file

log = logging.getLogger(__name__)

MIN_LENGTH = 100


_WORD = re.compile(r"[^\W\d_]+")


class Cleaner:
    """The rules of `clean` for one text at a time. A call gives the text, or None to drop it.

        cleaner = Cleaner(min_length=10, require_stop_word=True)
        cleaner("Hb normal. Die Wunde heilt.")  # "Die Wunde heilt."

    Args:
        min_length: Drop a text that is left with fewer characters.
        rare_characters: The characters to remove.
        require_stop_word: Drop the sentences that have no German stop word.

    Attributes:
        counts: The `short_documents`, `rare_characters` and `sentences_without_stop_word` so far.
    """

    def __init__(
        self,
        *,
        min_length: int = MIN_LENGTH,
        rare_characters: Iterable[str] = (),
        require_stop_word: bool = False,
    ) -> None:
        self._min_length = min_length
        self._rare = frozenset(rare_characters)
        self._require_stop_word = require_stop_word
        self.counts = Counter[str]()

    def __call__(self, text: str) -> str | None:
        return texts[0] if (texts := self.clean([text])) else None

    def clean(self, texts: Sequence[str]) -> list[str] | None:
        """Clean the one or two texts of a document, which count towards its length together."""
        cleaned = list(map(self._clean, texts))
        composed = (unicodedata.normalize("NFC", text).strip() for text in cleaned)
        if sum(map(len, composed)) < self._min_length:
            self.counts["short_documents"] += 1
            return None
        return cleaned

    def _clean(self, text: str) -> str:
        # The text is composed first, or a rare combining mark would be taken off its umlaut.
        cleaned = composed = unicodedata.normalize("NFC", text)
        if self._rare and not self._rare.isdisjoint(cleaned):
            cleaned = "".join(letter for letter in cleaned if letter not in self._rare)
            self.counts["rare_characters"] += len(composed) - len(cleaned)
        if self._require_stop_word:
            cleaned = self._keep_prose(cleaned)
        return text if cleaned == composed else cleaned

    def _keep_prose(self, text: str) -> str:
        kept: list[str] = []
        for sentence in split_sentences(text):
            if sentence.isspace() or not STOP_WORDS.isdisjoint(_WORD.findall(sentence.lower())):
                kept.append(sentence)
            elif sentence:
                self.counts["sentences_without_stop_word"] += 1
                gap = _trailing_space(sentence)
                if kept and gap.count("\n") > _trailing_space(kept[-1]).count("\n"):
                    kept[-1] = kept[-1].rstrip() + gap  # The paragraph still ends here.
        return "".join(kept)


def _trailing_space(sentence: str) -> str:
    return sentence[len(sentence.rstrip()) :]


@dataclass(frozen=True)
class CleanSettings(ReadSettings):
    """The arguments of `clean`. With the defaults, no text that is kept is changed.

        CleanSettings("letters", "cleaned.jsonl", min_length=50)

    Attributes:
        corpus: Files, folders, globs or Hub datasets.
        out: The JSON Lines file to write.
        min_length: Drop the documents that have fewer characters. 0 drops none.
        min_character_count: Remove the characters that occur less often in the whole corpus. In a
            small corpus, that changes doses.
        require_stop_word: Drop the sentences that have no German stop word, such as
            'Z.n. Hüft-TEP links.'
    """

    corpus: Data
    out: PathLike
    min_length: int = MIN_LENGTH
    min_character_count: int = 0
    require_stop_word: bool = False


@dataclass(frozen=True)
class CleanResult:
    """What `clean` has kept and removed.

        print(f"Kept {result.kept} of {result.documents} documents.")

    Attributes:
        out: The file with the cleaned documents.
        documents: The number of documents that were read.
        kept: The number of documents that were written.
        short_documents: The number of documents that were dropped as too short.
        rare_characters: How many occurrences of rare characters were removed.
        sentences_without_stop_word: The number of sentences that were dropped.
        removed_characters: The rare characters, each of them once.
    """

    out: Path
    documents: int
    kept: int
    short_documents: int
    rare_characters: int
    sentences_without_stop_word: int
    removed_characters: str


@claiming()
def clean(settings: CleanSettings) -> CleanResult:
    """Apply the cleaning rules, and write what remains as JSON Lines.

        result = clean(CleanSettings("letters", "cleaned.jsonl"))

    Args:
        settings: The corpus, the output file and the rules.
    """
    if min(settings.min_length, settings.min_character_count) < 0:
        raise GeistmedError("--min-length and --min-character-count must be 0 or more.")
    out = claim_file(settings.out, corpus_paths(settings.corpus), JSON_LINES)
    rare = _rare_characters(settings)
    cleaner = Cleaner(
        min_length=settings.min_length,
        rare_characters=rare,
        require_stop_word=settings.require_stop_word,
    )
    kept = lost_entities = 0
    with staged_file(out) as stream:
        for document in read_all(settings.corpus, settings, "Cleaning"):
            if (texts := cleaner.clean(document.texts)) is None:
                continue
            if texts[0] != document.text:
                lost_entities += bool(document.entities)
                document = replace(document, text=texts[0], entities=None, evidence={})
            if len(texts) > 1:
                document = replace(document, text_pair=texts[1])
            stream.write(document.to_json() + "\n")
            kept += 1
    if lost_entities:
        log.warning(
            "%s entities, whose offsets moved.",
            count_of(lost_entities, "text changed, and lost its", "texts changed, and lost their"),
        )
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
    meaningful = [sign for sign in rare if sign.isalnum() or unicodedata.category(sign) == "Sm"]
    if meaningful:
        log.warning(
            "These letters, numbers or mathematical signs are rare, and are removed: %s. That can "
            "change a dose or a finding.",
            listed(meaningful),
        )
    return rare
