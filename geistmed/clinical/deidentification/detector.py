"""Finding identifiers in each text by itself, with a model and the patterns."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import tee
from typing import Any

from geistmed.cards.history import FILE_NAME as HISTORY_FILE
from geistmed.cards.history import History
from geistmed.clinical.deidentification.findings import (
    DOUBT,
    Finding,
    common_label,
    in_original,
    plain,
)
from geistmed.clinical.deidentification.patterns import (
    FIXED_FORMS,
    announced,
    find_patterns,
    is_measurement,
)
from geistmed.clinical.deidentification.words import is_common_noun
from geistmed.data.document import Document, Entity
from geistmed.data.names import first_names
from geistmed.data.view import Page, View
from geistmed.errors import GeistmedError
from geistmed.hub import ready
from geistmed.hub.locate import locate
from geistmed.hub.parts import Located
from geistmed.inference.predictor import Predictor, task_of
from geistmed.outputs import PathLike

SURE_PROBABILITY = 0.9  # from which a surrogate may replace a word
DOUBTED_SHARE = 0.1  # of the threshold, from which a word that stays is close to it
IDENTIFYING_AGE = 90

_OF_SEVERAL_WORDS = {"NAME", "STREET", "ID"}
_WORD_BEFORE = re.compile(r"\b([A-ZÄÖÜ]\w+) \Z")
_WITH_ARTICLE = re.compile(r"(?i)d(?:er|ie|as) (\w+)")  # "Die Milz" is the organ
_DOTTED = ("DATE", "NAME_TITLE")
_FULL_STOP = re.compile(r"(?i)(?:\d|\w\w(?<!str))\.\Z")  # but not that of "K." or "Hauptstr."

Findings = list[list[Finding]]  # for each of a document's texts


@dataclass(frozen=True)
class ModelRules:
    """How a model is to be used. It may state that under `deidentification` in its `config.json`.

    Attributes:
        min_probability: The probability of being any identifier from which a word is replaced.
        knows_clinical_text: It has learned from so many letters that it needs no coarse patterns,
            and that the ages under 90, measurements and drugs among its findings may stay.
    """

    min_probability: float = 0.2
    knows_clinical_text: bool = False

    @classmethod
    def of(cls, located: Located, config: Any) -> "ModelRules":
        if stated := getattr(config, "deidentification", None):
            return cls(**stated)
        # Version 1 of built models says this in its history.
        has_history = (located.folder / HISTORY_FILE).exists()
        steps = History.read(located.folder).steps if has_history else []
        tunings = [step.settings for step in steps if step.command == "finetune"]
        return cls(knows_clinical_text=bool(tunings) and tunings[-1].get("ready_model") == "deid")


class Detector:
    """A model and the patterns. Their findings still have the model's own labels.

    Args:
        model: An entity model. None stands for the ready one.
        uses_model: Whether any model runs.
        uses_patterns: Whether the patterns do.

    Attributes:
        device: Where the model is to run, which can be changed until it does.
        model_labels: The labels that the model can give.
        min_probability: Its threshold, or None if it has one of its own, as a span model does.
    """

    def __init__(
        self,
        model: PathLike | None,
        *,
        uses_model: bool,
        uses_patterns: bool,
        min_probability: float | None = None,
        device: str = "auto",
        max_length: int | None = None,
    ) -> None:
        if min_probability is not None and not 0 < min_probability < 1:
            raise GeistmedError(f"--min-probability lies between 0 and 1, not {min_probability}.")
        self._given, self._uses_model = model, uses_model
        self.device, self._max_length = device, max_length
        self.min_probability = min_probability
        self.rules, self.model_labels = ModelRules(), set[str]()
        if uses_model:  # The package has the ready model's config, so nothing is downloaded yet.
            self._inspect(ready.SHIPPED / "deid" if model is None else model)
        coarse = () if self.rules.knows_clinical_text else announced()
        self._patterns = FIXED_FORMS + coarse if uses_patterns else ()

    def _inspect(self, model: PathLike) -> None:
        located = locate(model, weights=False)
        task, config = task_of(located)
        if task.field != "entities":
            raise GeistmedError(
                f"{model} is a {task.name} model, and finds no entities. "
                "Train one with `geistmed finetune --task ner`."
            )
        self.rules = ModelRules.of(located, config)
        if "min_probability" in task.decode_options:
            self.min_probability = self.min_probability or self.rules.min_probability
        self.model_labels = {re.sub("^[BIESLU]-", "", tag) for tag in config.id2label.values()}
        self.model_labels -= {"O"}

    @cached_property
    def model(self) -> PathLike | None:
        """The model that runs. Asking for it puts the ready one together, if the cache lacks it."""
        if self._given is not None or not self._uses_model:
            return self._given
        try:
            return ready.assembled("deid")
        except GeistmedError as error:
            raise GeistmedError(
                f"{error} --model takes any other entity model. With --patterns-only no model is "
                "needed, but most names and places stay."
            ) from error

    @cached_property
    def _predictor(self) -> Predictor | None:
        if self.model is None:
            return None
        return Predictor(
            self.model,
            device=self.device,
            max_length=self._max_length,
            min_probability=self.min_probability,
        )

    def detect(self, documents: Iterable[Document]) -> Iterator[Findings]:
        """Yield the findings of each document, in order. The model reads ahead to form batches."""
        if not (predictor := self._predictor):
            yield from (list(map(self._by_patterns, document.texts)) for document in documents)
            return
        view_of = Page if predictor.sees_the_page else View
        viewed, ahead = tee(
            (document, [view_of(plain(text)) for text in document.texts]) for document in documents
        )
        predictions = predictor.with_doubts(
            (
                Document(document.id, view.text, origin=document.origin)
                for document, views in ahead
                for view in views
            ),
            DOUBTED_SHARE,
        )
        for document, views in viewed:
            yield [
                [*self._by_patterns(text), *self._by_model(view, *next(predictions))]
                for text, view in zip(document.texts, views, strict=True)
            ]

    def _by_patterns(self, text: str) -> list[Finding]:
        view = View(plain(text))
        return list(in_original(view, find_patterns(view.text, self._patterns)))

    def _by_model(self, view: View, found: Document, doubts: Iterable[Entity]) -> Iterator[Finding]:
        text = view.text
        findings = [one for span in found.entities or () for one in self._findings(text, span)]
        doubted = [one for span in doubts for one in self._findings(text, span)]
        return in_original(view, [*findings, *_beside(text, findings, doubted)])

    def _findings(self, text: str, entity: Entity) -> Iterator[Finding]:
        is_sure = (entity.score or 0) >= SURE_PROBABILITY
        for start, end in entity.parts:
            # At a low probability, a model also takes the punctuation around an identifier.
            if not (core := re.search(r"(?s)[(+]*\w(.*[\w.)])?", text[start:end])):
                continue
            has_full_stop = entity.label not in _DOTTED and _FULL_STOP.search(core[0])
            offsets = start + core.start(), start + core.end() - bool(has_full_stop)
            noun = None if is_sure else _WITH_ARTICLE.fullmatch(core[0].rstrip("."))
            is_clinical = (
                is_measurement(text, *offsets)
                or (entity.label == "AGE" and is_common_age(core[0]))
                or (noun is not None and is_common_noun(noun[1]))
            )
            if not (is_clinical and self.rules.knows_clinical_text):
                yield Finding(*offsets, entity.label, "model", is_sure, entity.score)


def _beside(text: str, findings: list[Finding], doubts: list[Finding]) -> Iterator[Finding]:
    """Yield the words that complete a name, street or id, and mark the other doubts as such."""
    kinds = {edge: common_label(one.label) for one in findings for edge in (one.start, one.end)}
    for doubt in doubts:
        before = doubt.start - text.endswith((" ", "-"), 0, doubt.start)
        after = doubt.end + text.startswith((" ", "-"), doubt.end)
        fitting = {kinds.get(before), kinds.get(after)} & {common_label(doubt.label)}
        is_part = fitting & _OF_SEVERAL_WORDS and not text[doubt.start].islower()
        yield doubt if is_part else replace(doubt, found_by=DOUBT)
    for name in findings:  # A model that decides by a word's first piece takes "Frauke" for "Frau".
        word = _WORD_BEFORE.search(text, max(name.start - 30, 0), name.start)
        if word and common_label(name.label) == "NAME" and word[1].title() in first_names():
            yield replace(name, start=word.start(1), end=word.end(1))


def is_common_age(text: str) -> bool:
    """Say whether the text is one age under 90, which matters to medicine and tells little."""
    if numbers := re.findall(r"\d+", text):
        return len(numbers) == 1 and int(numbers[0][:4]) < IDENTIFYING_AGE
    return not re.search("neunzig|hundert", text, re.IGNORECASE)
