"""What the user lists: each patient's identifiers, and words that always go or never do."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain, product

from geistmed.clinical.deidentification.dates import MONTHS, WrittenDate
from geistmed.clinical.deidentification.findings import LABELS, Finding, common_label
from geistmed.clinical.deidentification.names import (
    SALUTATION,
    TITLE,
    Names,
    name_words,
    ordinary_words,
)
from geistmed.clinical.ready_models.word_lists import word_list
from geistmed.data.locations import source_files
from geistmed.data.names import first_names
from geistmed.data.streams import open_text, suffix_of
from geistmed.data.view import View, spelling_key
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike

SHORTEST = 3  # characters of a patient's value that is no name; a shorter one stands anywhere
SHORTEST_SPLIT_NUMBER = 6  # "RR 120/80" is not the postcode 12080
SHORTEST_DRUG = 6  # letters; a shorter name, such as "Tavor", is more often a person's too
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
# What people and programs write into a cell that has no value.
_NO_VALUE = re.compile(
    r"(?i)\W*(kein\w*( angaben?| bekannt)?|k\W*a|n\W+a|NA(?-i:(?<=NA))|nan(?-i:(?<!Nan))|none|null"
    r"|unbekannt|nicht \w+|ohne( \w+)?|entfällt|nein|ja|0+)?\W*"
)


class Phrases:
    """Values that are found as whole tokens, in any spelling and whatever stands between them."""

    def __init__(self, found_by: str, shortest: int = 1) -> None:
        self._found_by, self._shortest = found_by, shortest
        self._labels: dict[str, str] = {}  # by the value's letters and digits
        self._longest = 0

    def add(self, value: str, label: str) -> None:
        key = "".join(map(spelling_key, _TOKEN.findall(View(value).text)))
        if len(key) >= self._shortest:
            self._labels.setdefault(key, label)
            self._longest = max(self._longest, len(key))

    def find(self, view: View) -> Iterator[Finding]:
        """Yields each occurrence, in a time that does not grow with the number of values."""
        tokens = list(_TOKEN.finditer(view.text)) if self._labels else []
        keys = [spelling_key(token[0]) for token in tokens]
        for first, token in enumerate(tokens):
            phrase = ""
            for last in range(first, min(first + self._longest, len(tokens))):
                if len(phrase := phrase + keys[last]) > self._longest:
                    break
                if (label := self._labels.get(phrase)) and _fits(phrase, label, last - first + 1):
                    is_ordinary = view.text[token.start() : tokens[last].end()] in ordinary_words()
                    if not is_ordinary or self._found_by == "never":
                        yield Finding(token.start(), tokens[last].end(), label, self._found_by)


def _fits(phrase: str, label: str, tokens: int) -> bool:
    """Says whether a value may be written in so many tokens. 3450 is not the date 3.4.50."""
    is_long = len(phrase) >= SHORTEST_SPLIT_NUMBER
    if label == "DATE":
        return tokens == 3 or (tokens == 1 and is_long)
    return tokens == 1 or is_long or not phrase.isdigit()


class Identifiers:
    """Names and other values that the user has listed, for one patient or for all."""

    def __init__(self, found_by: str, shortest: int = SHORTEST) -> None:
        self.names = Names(found_by, are_certain=True)
        self.phrases = Phrases(found_by, shortest)

    def find(self, view: View) -> Iterator[Finding]:
        return chain(self.phrases.find(view), self.names.find(view))

    def add_row(self, row: Mapping[str, str]) -> None:
        """Adds a row of a table. A column's name, or else a value's form, says what each is."""
        for column, value in row.items():
            if not _NO_VALUE.fullmatch(value):
                self._add_cell(common_label(column), re.sub(r"^(\d+)\.0+$", r"\1", value.strip()))

    def add_name(self, name: str) -> None:
        for word in name_words(name):
            self.names.add(word)

    def _add_cell(self, label: str, value: str) -> None:
        day = WrittenDate.read(re.sub(r"[ T]\d\d:.*", "", value))
        if (
            day
            and sorted(day.roles) == ["d", "m", "y"]
            and (label == "DATE" or not value.isdigit())
        ):
            for spelling in _date_spellings(day):
                self.phrases.add(spelling, "DATE")
        if label in ("STREET", "CITY"):
            self._add_address(value, label)
        elif re.search(r"[\d@]", value):
            self._add_number(value, label if label in LABELS and label != "NAME" else "ID")
        elif label == "NAME":
            self.add_name(value)
        elif label not in LABELS and all(word[0].isupper() for word in name_words(value)):
            self.add_name(value)  # a column such as "Angehörige"
        else:
            self.phrases.add(value, label if label in LABELS else "ID")

    def _add_number(self, value: str, label: str) -> None:
        self.phrases.add(value, label)
        if label == "PHONE":
            national = re.sub(r"^[^\w+]*((\+|00) ?4[139])?\W*0?", "", value)
            for prefix in ("0", "49", "43", "41", "490", "430", "410", "0049", "0043", "0041"):
                self.phrases.add(f"{prefix} {national}", label)

    def _add_address(self, value: str, label: str) -> None:
        for part in filter(None, re.split(r"[,;\n]|\b(\d{4,5})\b", value)):
            if part.isdigit():
                self.phrases.add(part, "ZIP")
                label = "CITY"
            else:
                self.phrases.add(part, label)
                # A street is also written without its number, and a town without its river.
                self.phrases.add(re.split(r"\d|(?<=\w) (?:am|an|im|bei|ob) |\(", part)[0], label)


def _date_spellings(written: WrittenDate) -> Iterator[str]:
    day, month, year = (written.numbers()[role] for role in "dmy")
    name = MONTHS[(month - 1) % 12]
    days, months = (str(day), f"{day:02}"), (str(month), f"{month:02}", name, name[:3])
    yield from map(" ".join, product(days, months, (str(year), str(year)[2:])))
    yield f"{year}{month:02}{day:02}"


def read_always(source: PathLike | None) -> Identifiers:
    """Reads values that always go. A line may end in a label, after a tab, comma or semicolon."""
    identifiers = Identifiers("always", shortest=1)
    for line in _lines(source):
        labelled = re.fullmatch(rf"(.+?)\s*[\t,;]\s*({'|'.join(LABELS)})", line)
        value, label = labelled.groups() if labelled else (line, None)
        identifiers.phrases.add(value, label or "NAME")
        if label == "NAME" or (label is None and _is_a_person(value)):
            identifiers.add_name(value)
    return identifiers


def _is_a_person(value: str) -> bool:
    has_title = TITLE.match(value) or SALUTATION.match(value) or re.match(r"\w\. ", value)
    return bool(has_title or re.search("[,;\t]", value)) or value.split()[0] in first_names()


def read_never(source: PathLike | None) -> Phrases:
    """Reads the words and phrases that are to stay."""
    phrases = Phrases("never")
    for line in _lines(source):
        phrases.add(line, "KEEP")
    return phrases


@cache
def common_drugs() -> Phrases:
    """Returns the names of the drugs that geistmed knows, as phrases that are to stay."""
    phrases = Phrases("never", SHORTEST_DRUG)
    for name in {*word_list("substance"), *word_list("brand_name")} - first_names():
        phrases.add(name, "KEEP")
    return phrases


def _lines(source: PathLike | None) -> Iterable[str]:
    lines = []
    for file in source_files(source) if source else ():
        if suffix_of(file) not in ("", ".txt", ".csv", ".tsv", ".lst", ".list"):
            raise GeistmedError(f"{file} is no list. Save it as .txt, with one entry on each line.")
        with open_text(file) as stream:
            lines += [line.strip().strip('"') for line in stream]
    return filter(str.strip, lines)
