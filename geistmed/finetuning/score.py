"""`geistmed score`. It needs no model, and imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from geistmed import plugins
from geistmed.data.detection import detect_format, named_format
from geistmed.data.document import Document
from geistmed.data.germeval import read_levels
from geistmed.data.reading import ReadSettings, read_documents, source_files
from geistmed.errors import GeistmedError
from geistmed.finetuning.alignment import align
from geistmed.outputs import PathLike
from geistmed.tasks import germeval
from geistmed.tasks.classify import CLASSIFY
from geistmed.tasks.task import Metrics, Task

# Each metric, and the task that it is for.
METRICS = {"germeval2014": "ner", "germeval2018": "classify"}
TAG_FORMATS = ("conll", "germeval2014")


@dataclass(frozen=True)
class ScoreSettings(ReadSettings):
    """The format and the columns are those of `gold`, and of `predicted` if it ends alike."""

    gold: PathLike
    predicted: PathLike
    task: str
    metric: str | None = None


@dataclass(frozen=True)
class ScoreResult:
    task: str
    documents: int
    metrics: Metrics


@dataclass(frozen=True)
class Side:
    """The gold documents or the predicted ones."""

    documents: list[Document]
    chunks: list[set[germeval.Chunk]] | None = None  # from a file of tags, which knows levels

    @classmethod
    def read(
        cls, source: PathLike, settings: ReadSettings, task: Task, metric: str | None, is_gold: bool
    ) -> "Side":
        if not (documents := list(read_documents(source, settings, task.name))):
            raise GeistmedError(f"{source} holds no documents.")
        files = source_files(source)
        if metric != "germeval2014" or not files:
            return cls(documents)
        chosen = named_format(settings.format) if settings.format else None
        tag_formats = [plugins.load("formats", name) for name in TAG_FORMATS]
        if (
            len(files) > 1
            or (chosen or detect_format(files[0], settings, "ner")) not in tag_formats
        ):
            return cls(documents)
        # The organisers' script reads one file, with two columns of gold and two of predictions.
        chunks = [
            germeval.chunks_of_tags(tokens, levels[:2] if is_gold else levels[-2:])
            for tokens, levels in read_levels(files[0])
        ]
        return cls(documents, chunks)

    def in_order(self, places: Sequence[int]) -> "Side":
        chunks = self.chunks and [self.chunks[place] for place in places]
        return Side([self.documents[place] for place in places], chunks)

    def levelled(self) -> list[set[germeval.Chunk]]:
        return self.chunks or [
            germeval.chunks_of_entities(x.entities or ()) for x in self.documents
        ]


def check_metric(metric: str | None, task: Task) -> None:
    if metric is not None and metric not in METRICS:
        raise GeistmedError(f"There is no metric '{metric}'. Choose one of: {', '.join(METRICS)}.")
    if metric is not None and METRICS[metric] != task.name:
        raise GeistmedError(f"{metric} is for the task {METRICS[metric]}, and not {task.name}.")


def compare(gold: Side, predicted: Side, task: Task, metric: str | None) -> Metrics:
    if metric == "germeval2014":
        return germeval.score_2014(gold.levelled(), predicted.levelled())
    if metric == "germeval2018":
        return germeval.score_2018(CLASSIFY.tally(gold.documents, predicted.documents))
    return task.score(gold.documents, predicted.documents, True)


def score(settings: ScoreSettings) -> ScoreResult:
    """Score a file of predictions against a file with the right labels for the same texts."""
    task = plugins.load("tasks", settings.task)
    check_metric(settings.metric, task)
    endings = [{x.suffix for x in source_files(one)} for one in (settings.gold, settings.predicted)]
    gold = Side.read(settings.gold, settings, task, settings.metric, is_gold=True)
    reading = settings if endings[0] == endings[1] else ReadSettings()
    predicted = Side.read(settings.predicted, reading, task, settings.metric, is_gold=False)
    predicted = predicted.in_order(align(gold.documents, predicted.documents))
    return ScoreResult(
        task.name, len(gold.documents), compare(gold, predicted, task, settings.metric)
    )
