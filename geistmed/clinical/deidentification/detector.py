"""Finding identifiers in each text by itself, with a model and the patterns."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import tee

from geistmed.checkpoints.locate import locate
from geistmed.clinical.deidentification.findings import Finding, in_original
from geistmed.clinical.deidentification.patterns import (
    ANNOUNCED,
    FIXED_FORMS,
    find_patterns,
    is_measurement,
)
from geistmed.clinical.deidentification.view import View
from geistmed.clinical.ready_models.build import is_ready_model, ready_model
from geistmed.clinical.ready_models.marks import LAYERS
from geistmed.data.document import Document, Entity
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.prediction.predictor import Predictor, task_of

# docs/deidentification.md has the figures behind this threshold.
MIN_PROBABILITY = 0.2  # of being any identifier, from which a word is replaced
SURE_PROBABILITY = 0.9  # from which a surrogate may replace it
IDENTIFYING_AGE = 90

_DOTTED = ("DATE", "NAME_TITLE")
_FULL_STOP = re.compile(r"(?i)(?:\d|\w\w(?<!str))\.\Z")  # but not that of "K." or "Hauptstr."

Findings = list[list[Finding]]  # for each of a document's texts


class Detector:
    """Runs a model and the patterns. The findings still have the model's own labels.

    Args:
        model: An entity model. None stands for the ready one, which is built when first needed.
        uses_model: Whether any model runs.
        uses_patterns: Whether the patterns do.

    Attributes:
        model_labels: The labels that the model can give.
        is_ready_model: Whether the model is one that `geistmed build deid` has made.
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
        self._device, self._max_length = device, max_length
        self._min_probability: float | None = min_probability or MIN_PROBABILITY
        self.is_ready_model = uses_model and model is None
        self.model_labels = set(LAYERS["deid"]) if self.is_ready_model else set()
        if model is not None:
            self._inspect(model, min_probability)
        announced = () if self.is_ready_model else ANNOUNCED
        self._patterns = FIXED_FORMS + announced if uses_patterns else ()

    def _inspect(self, model: PathLike, min_probability: float | None) -> None:
        located = locate(model, weights=False)
        task, config = task_of(located)
        if task.field != "entities":
            raise GeistmedError(
                f"{model} is a {task.name} model, and finds no entities. "
                "Train one with `geistmed finetune --task ner`."
            )
        if "min_probability" not in task.decode_options:  # A span model has its own threshold.
            self._min_probability = min_probability
        self.model_labels = {re.sub("^[BIESLU]-", "", tag) for tag in config.id2label.values()}
        self.model_labels -= {"O"}
        self.is_ready_model = is_ready_model(located.folder, "deid")

    @cached_property
    def model(self) -> PathLike | None:
        """The model that runs. Asking for it builds the ready model if the cache lacks it."""
        if self._given is not None or not self._uses_model:
            return self._given
        try:
            return ready_model("deid", device=self._device)
        except (GeistmedError, OSError) as error:
            raise GeistmedError(
                f"The model that finds identifiers could not be built. {error} You can also run "
                "`geistmed build deid` on another machine, and pass its folder as --model. With "
                "--patterns-only no model is needed, but most names and places stay."
            ) from error

    @cached_property
    def _predictor(self) -> Predictor | None:
        if self.model is None:
            return None
        return Predictor(
            self.model,
            device=self._device,
            max_length=self._max_length,
            min_probability=self._min_probability,
        )

    def detect(self, documents: Iterable[Document]) -> Iterator[Findings]:
        """Yields the findings of each document, in order. The model reads ahead to form batches."""
        viewed = ((document, list(map(View, document.texts))) for document in documents)
        predictions = None
        if self._predictor:
            viewed, ahead = tee(viewed)  # type: ignore[assignment]
            predictions = self._predictor.stream(
                Document(document.id, view.text, origin=document.origin)
                for document, views in ahead
                for view in views
            )
        for _, views in viewed:
            yield [
                self._detect_in(view, next(predictions).entities if predictions else None)
                for view in views
            ]

    def _detect_in(self, view: View, entities: Iterable[Entity] | None) -> list[Finding]:
        by_model = [
            finding for entity in entities or () for finding in self._findings(view.text, entity)
        ]
        return list(in_original(view, [*find_patterns(view.text, self._patterns), *by_model]))

    def _findings(self, text: str, entity: Entity) -> Iterator[Finding]:
        is_sure = (entity.score or 0) >= SURE_PROBABILITY
        for start, end in entity.parts:
            # At a low probability, a model also takes the punctuation around an identifier.
            if not (core := re.search(r"[(+]*\w(.*[\w.)])?", text[start:end])):
                continue
            has_full_stop = entity.label not in _DOTTED and _FULL_STOP.search(core[0])
            offsets = start + core.start(), start + core.end() - bool(has_full_stop)
            is_kept_age = entity.label == "AGE" and is_common_age(core[0])
            if not (self.is_ready_model and (is_kept_age or is_measurement(text, *offsets))):
                yield Finding(*offsets, entity.label, "model", is_sure)


def is_common_age(text: str) -> bool:
    """Says whether the text is one age under 90, which matters to medicine and tells little."""
    if numbers := re.findall(r"\d+", text):
        return len(numbers) == 1 and int(numbers[0][:4]) < IDENTIFYING_AGE
    return not re.search("neunzig|hundert", text, re.IGNORECASE)
