"""The command `card`, which writes a model's card again.

A history holds no path, so it cannot point to a parent's folder. Instead, the user's cache notes
the repo id of each model that gets one, under the identity of the steps that made that model.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from geistmed.cards import readme
from geistmed.cards.card import read_card, render_card, write_card
from geistmed.cards.history import FILE_NAME as HISTORY_FILE
from geistmed.cards.history import Ancestor, History
from geistmed.cards.readme import Readme
from geistmed.claims import claim_folder, claiming
from geistmed.data.locations import is_hub_id
from geistmed.errors import GeistmedError
from geistmed.hub.locate import locate
from geistmed.hub.parts import Located
from geistmed.inference.card_example import run_example
from geistmed.outputs import PathLike, cache_folder, staged_file
from geistmed.publishing.hub import check_name

log = logging.getLogger(__name__)

PUBLISHED = "published-1"  # the folder in the cache, with its format version

# For a check without a network; `push` asks the Hub itself.
# See https://huggingface.co/docs/hub/repositories-licenses
_IDS = """
afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m
bigscience-bloom-rail-1.0 bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear
bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5 cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0
cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0
cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0
creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 eupl-1.2
fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 grok2-community h-research
intel-research isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4
lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openmdw-1.0 openmdw-1.1 openrail openrail++
osl-3.0 other pddl postgresql unknown unlicense wtfpl zlib
"""
LICENSES = frozenset(_IDS.split())


def license_id(given: str) -> str:
    """Return the Hub's id for a licence as a user types it, such as "CC BY-NC 4.0"."""
    name = "-".join(given.lower().split())
    if name not in LICENSES:
        similar = get_close_matches(name, sorted(LICENSES)) or ["mit", "cc-by-nc-4.0"]
        raise GeistmedError(
            f"--license takes the Hub's id of a licence, such as {' or '.join(similar)}, and not "
            f"'{given}'. For terms of your own, give other. An id that the Hub has added lately "
            "goes into the metadata at the top of README.md."
        )
    return name


@dataclass(frozen=True)
class CardSettings:
    """The settings of `card`. What is given is stored in the model's history, and the rest stays.

    In Python, `data_names` is a dict.

    Attributes:
        model: A model folder, or a Hub id, whose card is then only shown.
        license: The Hub's id of a licence, such as mit or cc-by-nc-4.0.
        language: An ISO 639 code such as de, or several.
        data_names: Publish a data set under another name, given as OLD=NEW.
        repo_id: The Hub id that the card's code loads, and that models made from this one name.
        base_model: The Hub id of the folder that this model was made from, unless geistmed has
            pushed that on this machine.

    Example:
        >>> CardSettings("tagger", license="mit", data_names={"train.jsonl": "Letters 2024"})
    """

    model: PathLike
    license: str | None = None
    language: str | Sequence[str] = ()
    data_names: Mapping[str, str] = field(default_factory=dict)
    repo_id: str | None = None
    base_model: str | None = None


@dataclass(frozen=True)
class CardResult:
    """The card that `card` has written.

    Attributes:
        out: The path of `README.md`, or None for a model on the Hub.
        text: The whole card, with its metadata.

    Example:
        >>> print(card(CardSettings("tagger")).text)
    """

    out: Path | None
    text: str


@claiming()
def card(settings: CardSettings) -> CardResult:
    """Write a model's README.md again from its history, and keep what the user wrote into it.

    If the card lacks the output of its example, the model is run once on an invented sentence.

    Args:
        settings: The model, and what to change in its card.

    Example:
        >>> card(CardSettings("tagger", license="cc-by-nc-4.0", language="de")).out
        PosixPath('tagger/README.md')
    """
    located = locate(settings.model, weights=False)
    history, present = read_for_publishing(located)
    if settings.license is not None and (chosen := license_id(settings.license)) != history.license:
        history.license, history.license_name, history.license_link = chosen, None, None
    if settings.language:
        history.language = _language_codes(settings.language)
    _rename_data(history, settings.data_names)
    named_models = []
    if settings.repo_id is not None:
        history.repo_id = check_name(settings.repo_id)
        named_models.append(Ancestor(history.repo_id, None, len(history.steps)))
    if settings.base_model is not None:
        parent = Ancestor(check_name(settings.base_model), None, max(len(history.steps) - 1, 0))
        history.add_ancestor(parent)
        named_models.append(parent)

    if located.is_cached:  # Its files must stay as the Hub or the package has them.
        return CardResult(None, render_card(history, present))
    folder = claim_folder(located.folder, overwrite=True)
    run_example(folder, history)
    text = render_card(history, present)
    write_card(folder, history, text)
    for model in named_models:
        remember(history, model)
    return CardResult(folder / readme.FILE_NAME, text)


def read_for_publishing(located: Located) -> tuple[History, Readme]:
    """Read a model's history, with the ancestors that have been published since, and its card."""
    if not (located.folder / HISTORY_FILE).exists():
        raise GeistmedError(
            f"{located.name} has no {HISTORY_FILE}, so nothing says how it was made. Give a "
            "folder that `convert`, `pretrain`, `finetune` or another geistmed command wrote."
        )
    history, present = read_card(located.folder)
    link_ancestors(history)
    return history, present


def _language_codes(given: str | Sequence[str]) -> list[str]:
    joined = given if isinstance(given, str) else " ".join(given)
    codes = joined.lower().replace(",", " ").split()
    for code in codes:
        if not re.fullmatch("[a-z]{2,3}|multilingual", code):
            raise GeistmedError(f"--language takes ISO 639 codes such as de, and not '{code}'.")
    return list(dict.fromkeys(codes))


def _rename_data(history: History, new_names: Mapping[str, str]) -> None:
    records = [record for step in history.steps for record in step.data]
    known = list(dict.fromkeys(record.name for record in records))
    for old, new in new_names.items():
        if not new.strip():
            raise GeistmedError(f"The new name for '{old}' is empty.")
        if old not in known and new not in known:  # The same command may run twice.
            listed = f"It has: {', '.join(known)}." if known else "It has no data."
            raise GeistmedError(f"The model's history has no data called '{old}'. {listed}")
    for record in records:
        if record.name in new_names:
            record.name = new_names[record.name].strip()
            record.hub_id = record.name if is_hub_id(record.name) else None
    history.forget_paths()


def remember(history: History, published: Ancestor) -> None:
    """Note where the model after the first `published.steps` steps of a history is on the Hub."""
    if not published.steps:  # A model that geistmed did not make has no identity.
        return
    try:
        with staged_file(_entry(history, published.steps)) as stream:
            stream.write(f"{published.hub_id}@{published.revision or ''}")
    except OSError as error:
        log.warning("Models made from %s may need --base-model: %s", published.hub_id, error)


def link_ancestors(history: History) -> None:
    """Enter every ancestor that has got a repo id on this machine, under its latest one."""
    for steps in range(1, len(history.steps)):
        with suppress(OSError):
            hub_id, _, revision = _entry(history, steps).read_text("utf-8").partition("@")
            if is_hub_id(hub_id):
                history.add_ancestor(Ancestor(hub_id, revision or None, steps))


def _entry(history: History, steps: int) -> Path:
    return cache_folder() / PUBLISHED / history.identity(steps)
