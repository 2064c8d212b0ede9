"""Drugs that a model has taken for part of an identifier, and that are to stay."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from geistmed.clinical.deidentification.findings import Finding, common_label, in_original
from geistmed.clinical.deidentification.phrases import Phrases, phrase_key
from geistmed.clinical.ready_models.word_lists import word_list
from geistmed.data.names import first_names
from geistmed.data.view import View

SHORTEST_DRUG = 6  # letters; a shorter name, such as "Tavor", is more often a person's too


def drugs_among(text: str, view: View, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Yields the drugs that lie in the findings, and that cannot be a person's name there."""
    for drug in in_original(view, common_drugs().find(view)) if findings else ():
        around = [one for one in findings if one.start < drug.end and drug.start < one.end]
        names = (one for one in around if common_label(one.label) == "NAME")
        spelled = text[drug.start : drug.end].casefold()
        if spelled not in _substances() and any(
            _lacks_a_surname(text[name.start : drug.start]) for name in names
        ):
            continue
        if around and spelled not in _drugs_that_are_names():
            yield drug


def _lacks_a_surname(name: str) -> bool:
    """After nothing but first names and initials, the next word is the person's name."""
    words = name.replace(".", " ").replace("-", " ").title().split()
    return all(len(word) == 1 or word in first_names() for word in words)


@cache
def _substances() -> frozenset[str]:
    """A brand can sound like anybody, but the names of substances are made up by rule."""
    return frozenset(name.casefold() for name in word_list("substance"))


def _drug_names() -> set[str]:
    names = (*word_list("substance"), *word_list("brand_name"))
    return {name.casefold() for name in names if len(phrase_key(name)) >= SHORTEST_DRUG}


@cache
def common_drugs() -> Phrases:
    """Returns the names of the drugs that geistmed knows, as phrases that are to stay."""
    phrases = Phrases("never")
    for name in _drug_names():
        phrases.add(name, "KEEP")
    return phrases


@cache
def _drugs_that_are_names() -> frozenset[str]:
    """Looks through the names of all of Faker's countries, which few runs ever need to load."""
    from faker.providers import person

    drugs, names = _drug_names(), {"ringer"}  # a surname that Faker lacks
    for country in iter_modules(person.__path__):
        provider = import_module(f"{person.__name__}.{country.name}").Provider
        for kind, listed in vars(provider).items():
            if "names" in kind and isinstance(listed, tuple | list | dict):
                names |= drugs.intersection(str(name).casefold() for name in listed)
    return frozenset(names)
