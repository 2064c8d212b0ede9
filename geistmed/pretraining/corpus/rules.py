"""medBERT.de's cleaning rules, for one text at a time."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from geistmed.data.words import split_sentences

MIN_LENGTH = 100

# Articles, pronouns, prepositions, conjunctions, auxiliaries and particles. Model-written.
STOP_WORDS = frozenset(
    """
    ab aber alle allem allen aller alles als also am an andere anderen anderer ans auch auf
    aufgrund aus außer bei beide beiden beim bereits bin bis bist bzw da dabei dadurch dafür daher
    damit danach dann daran darauf darin darüber das dass davon dazu daß dem den denen denn der
    deren des deshalb dessen dich die dies diese diesem diesen dieser dieses dir doch dort du
    durch darf dürfen ein eine einem einen einer eines einige einigen er es etwa etwas euch falls
    für ganz gegen gegenüber gewesen habe haben hat hatte hatten hier hinter hätte ich ihm ihn
    ihnen ihr ihre ihrem ihren ihrer ihres im immer in indem innerhalb ins ist jede jedem jeden
    jeder jedes jedoch jetzt kann kein keine keinem keinen keiner keines konnte konnten können
    könnte man mehr mein meine meinem meinen meiner mich mir mit muss musste muß müssen nach
    nachdem neben nicht nichts noch nun nur ob obwohl oder ohne schon sehr sei seien sein seine
    seinem seinen seiner seines seit selbst sich sie sind so solche soll sollen sollte sollten
    sondern sowie sowohl trotz um und uns unser unsere unserem unseren unserer unter viel viele
    vom von vor war waren warum was weder wegen weil weiter welche welchem welchen welcher
    welches wenn wer werde werden wie wieder will wir wird wo wobei wollen worden wurde wurden
    während wäre würde würden zu zum zur zwar zwischen über
    """.split()  # noqa: SIM905
)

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
