"""Random values for the letters' slots: the TOML files' pools, the lexicon and Faker's lists."""

import re
import string
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from importlib.resources import files
from random import Random
from typing import Any

from geistmed.clinical.ready_models.marks import example_letters
from geistmed.clinical.ready_models.word_lists import entries_of, list_names, word_list
from geistmed.data.names import cities

GERMAN = ("de_DE", "de_AT", "de_CH")
FOREIGN = (
    *("tr_TR", "hr_HR", "cs_CZ", "sl_SI", "hu_HU", "ro_RO", "it_IT", "es_ES", "pt_PT", "fr_FR"),
    *("nl_NL", "sv_SE", "fi_FI", "en_GB", "en_IN", "fr_DZ", "yo_NG", "id_ID"),
)
_SEPARATORS = {"tab": ["\t"], "newline": ["\n"], "bar": ["|"]}  # which no entry can hold itself
_PLACEHOLDER = re.compile(r"\{(\w+)\}|[#%^]")
_CHARACTERS = {"#": string.digits, "%": string.digits[1:], "^": string.ascii_uppercase}
# The roles of a hospital's staff identify nobody, and Faker also lists trades in place of people.
_UNFIT_JOB = re.compile(
    r"(?i)arzt|ärzt|pfleg|therap|medizin|schwester|psycholog|assisten|(ik|ung|ie|ei|ion|bau)$"
)


def draw(pool: str, random: Random) -> str:
    """Return a random entry of a pool, with its placeholders filled."""

    def fill(placeholder: re.Match[str]) -> str:
        if placeholder[1]:
            return draw(placeholder[1], random)
        return random.choice(_CHARACTERS[placeholder[0]])

    return _PLACEHOLDER.sub(fill, random.choice(pools()[pool]))


@cache
def pools() -> dict[str, Sequence[str]]:
    """Return every pool's entries, in an order that is the same in every process."""
    written = {name: word_list(name) for name in list_names()}
    for name in ("pools.toml", "lookalikes.toml", "findings.toml"):
        text = files(__package__).joinpath(name).read_text("utf-8")
        written |= {name: entries_of(pool) for name, pool in tomllib.loads(text).items()}
    return {**written, **_SEPARATORS, **_people(), **_other_faker_lists(), **_findings()}


def _faker(kind: str, locale: str) -> Any:
    return import_module(f"faker.providers.{kind}.{locale}").Provider


def _single_words(names: Iterable[str]) -> list[str]:
    return sorted({name for name in names if name.isalpha() and name[0].isupper()})


def _people() -> dict[str, list[str]]:
    """List names so that each foreign locale is drawn equally often, however long its lists are."""
    lists = {"female": "first_names_female", "male": "first_names_male", "surname": "last_names"}
    people: dict[str, list[str]] = {}
    for kind, attribute in lists.items():
        for locale in (*GERMAN, *FOREIGN):
            people[f"{locale}_{kind}"] = _single_words(getattr(_faker("person", locale), attribute))
        people[f"german_{kind}"] = [
            name for locale in GERMAN for name in people[f"{locale}_{kind}"]
        ]
        people[f"foreign_{kind}"] = [f"{{{locale}_{kind}}}" for locale in FOREIGN]
    people["small_surname"] = [name.lower() for name in people["german_surname"]]
    return people


def _other_faker_lists() -> dict[str, list[str]]:
    jobs = _single_words(_faker("job", "de_AT").jobs)
    return {
        "german_town": sorted(cities()),
        "country": _single_words(_faker("address", "de_DE").countries),
        "job": [job for job in jobs if not _UNFIT_JOB.search(job)],
    }


def _findings() -> dict[str, list[str]]:
    """List the letters' own drugs, doses, frequencies and diagnoses."""
    entities = [
        entity for letter in example_letters("findings") for entity in letter.entities or ()
    ]
    plain = [entity for entity in entities if not _PLACEHOLDER.search(entity.text)]
    labels = {"marked_drug": "DRUG", "marked_dose": "DOSE", "marked_frequency": "FREQUENCY"}
    return {
        pool: sorted({entity.text for entity in plain if entity.label == label})
        for pool, label in (labels | {"diagnosis": "DIAGNOSIS"}).items()
    }
