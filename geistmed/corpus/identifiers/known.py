"""What the hospital already knows of each patient, found in any spelling."""

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, product

from geistmed.corpus.identifiers.dates import MONTHS, Written
from geistmed.corpus.identifiers.findings import Names, kind_of, name_words
from geistmed.corpus.identifiers.view import View, spelling_key
from geistmed.data.document import Entity

SHORTEST = 3  # characters of a value that is no name; a shorter one would be found anywhere
_TOKEN = re.compile(r"\d+|[^\W\d_]+")


def _joined(text: str) -> str:
    return "".join(map(spelling_key, _TOKEN.findall(View(text).text)))


def _date_spellings(written: Written) -> Iterator[str]:
    day, month, year = (written.numbers()[role] for role in "dmy")
    name = MONTHS[(month - 1) % 12]
    months = (str(month), f"{month:02}", spelling_key(name), spelling_key(name[:3]))
    yield from map("".join, product((str(day), f"{day:02}"), months, (str(year), str(year)[2:])))
    yield f"{year}{month:02}{day:02}"


class Known:
    """One patient's identifiers. A column's name, or else a value's form, says what each is."""

    def __init__(self) -> None:
        self.names = Names()
        self.phrases: dict[str, str] = {}  # labels, by the letters and digits of the value

    def add(self, row: Mapping[str, str]) -> None:
        for column, value in row.items():
            kind, written = kind_of(column), Written.read(re.sub(r"[ T]\d\d:.*", "", value.strip()))
            if (
                written
                and sorted(written.roles) == list("dmy")
                and (kind == "date" or not value.isdigit())
            ):
                self.phrases |= dict.fromkeys(_date_spellings(written), "DATE")
            if kind in ("street", "city"):
                self._add_address(value, kind.upper())
            elif kind not in ("email", "other") and not re.search(r"\d", value):
                self.names.labels |= dict.fromkeys(map(spelling_key, name_words(value)), "NAME")
            else:
                label = kind.upper() if kind in ("email", "phone", "zip", "date") else "ID"
                self._add(value, label if re.search(r"[\d@]", value) else "NAME")
                if national := kind == "phone" and re.sub(r"^\W*(\+49|0049)?\W*0?", "", value):
                    for prefix in ("0", "49", "490", "0049"):
                        self._add(prefix + national, label)
                elif label == "ID" and not re.search(r"[\d@]", value) and value.istitle():
                    self.names.labels |= dict.fromkeys(map(spelling_key, name_words(value)), "NAME")

    def _add_address(self, value: str, label: str) -> None:
        for part in re.split(r"[,;\n]|\b(\d{4,5})\b", value):
            if part and part.isdigit():
                self._add(part, "ZIP")
                label = "CITY"
            elif part:
                self._add(part, label)
                self._add(re.sub(r"\d.*", "", part), label)  # also without its number

    def _add(self, value: str, label: str) -> None:
        if len(phrase := _joined(value)) >= SHORTEST:
            self.phrases.setdefault(phrase, label)

    def find(self, view: View) -> Iterator[Entity]:
        """A value is whole tokens, whatever stands between them."""
        tokens = list(_TOKEN.finditer(view.text)) if self.phrases else []
        keys = [spelling_key(token[0]) for token in tokens]
        at = {edge: place for place, edge in enumerate(accumulate(map(len, keys), initial=0))}
        joined = "".join(keys)
        for phrase, label in self.phrases.items():
            start = -1
            while (start := joined.find(phrase, start + 1)) >= 0:
                if start in at and start + len(phrase) in at:
                    own = tokens[at[start] : at[start + len(phrase)]]
                    # 3450 is not 3.4.50, and "RR 120/80" is not the postcode 12080.
                    is_date = label == "DATE" and (len(own) == 3 or (len(own) == 1 and phrase[5:]))
                    if is_date or (
                        label != "DATE" and (len(own) == 1 or not phrase.isdigit() or phrase[5:])
                    ):
                        yield Entity(own[0].start(), own[-1].end(), label)
        yield from self.names.repeats(view, any_case=True)
