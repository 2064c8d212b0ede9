"""`geistmed card`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from geistmed.cards import history as record
from geistmed.cards import readme
from geistmed.cards.card import render_card, write_card
from geistmed.cards.history import History
from geistmed.cards.readme import Readme
from geistmed.checkpoints.locate import Located, locate
from geistmed.claims import claim_folder, claiming
from geistmed.data.locations import is_hub_id
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.publishing.hub import check_name


@dataclass(frozen=True)
class CardSettings:
    """What is given here is stored in the model's history. What is not stays as it is."""

    model: PathLike
    license: str | None = None
    language: Sequence[str] = ()
    data_names: Mapping[str, str] = field(default_factory=dict)  # the present name -> a new one
    repo_id: str | None = None


@dataclass(frozen=True)
class CardResult:
    out: Path | None  # None for a model on the Hub, whose card is only returned
    text: str


@claiming()
def card(settings: CardSettings) -> CardResult:
    """Write a model's README.md again from its history, and keep what the user wrote into it."""
    located = locate(settings.model, weights=False)
    history, present = read_record(located)
    if settings.license is not None:
        _set_license(history, settings.license)
    if settings.language:
        history.language = _language_codes(settings.language)
    _rename_data(history, settings.data_names)
    if settings.repo_id is not None:
        history.repo_id = check_name(settings.repo_id)

    text = render_card(history, present)
    if located.hub_id:  # its files are the cache's, which must stay as the Hub has them
        return CardResult(None, text)
    write_card(claim_folder(located.folder, overwrite=True), history, text)
    return CardResult(located.folder / readme.FILE_NAME, text)


def read_record(located: Located) -> tuple[History, Readme]:
    if not (located.folder / record.FILE_NAME).exists():
        raise GeistmedError(
            f"{located.name} has no {record.FILE_NAME}, so nothing says how it was made. Give a "
            "folder that `convert`, `pretrain`, `finetune` or another geistmed command wrote."
        )
    history, present = History.read(located.folder), Readme.read(located.folder)
    history.adopt_terms(present.metadata)
    history.forget_paths()
    return history, present


def _set_license(history: History, given: str) -> None:
    name = "-".join(given.lower().split())
    if not re.fullmatch(r"[a-z][a-z0-9.+-]*", name):
        raise GeistmedError(
            f"--license takes the Hub's id of a licence, such as mit, cc-by-nc-4.0 or other, "
            f"and not '{given}'."
        )
    if name != history.license:
        history.license, history.license_name, history.license_link = name, None, None


def _language_codes(given: Sequence[str]) -> list[str]:
    codes = (given if isinstance(given, str) else " ".join(given)).lower().replace(",", " ").split()
    for code in codes:
        if not re.fullmatch("[a-z]{2,3}|multilingual", code):
            raise GeistmedError(f"--language takes ISO 639 codes such as de, and not '{code}'.")
    return list(dict.fromkeys(codes))


def _rename_data(history: History, names: Mapping[str, str]) -> None:
    records = [one for step in history.steps for one in step.data]
    known = list(dict.fromkeys(one.name for one in records))
    for old, new in names.items():
        if not new.strip():
            raise GeistmedError(f"The new name for '{old}' is empty.")
        if old not in known and new not in known:  # the same command may run twice
            listed = f"It has: {', '.join(known)}." if known else "It has no data."
            raise GeistmedError(f"The model's history has no data called '{old}'. {listed}")
    for one in records:
        if one.name in names:
            one.name = names[one.name].strip()
            one.hub_id = one.name if is_hub_id(one.name) else None
    history.forget_paths()
