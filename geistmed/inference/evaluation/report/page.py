"""Where a report may lie, and the page of `geistmed evaluate --report`."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path

from geistmed.claims import claim_file, is_model_folder
from geistmed.data.document import Document
from geistmed.data.spans import trimmed
from geistmed.errors import GeistmedError
from geistmed.inference.evaluation.report import figures
from geistmed.inference.evaluation.report.frame import write_page
from geistmed.inference.evaluation.report.mistakes import (
    SHOWN,
    entity_mistakes,
    evidence_of,
    label_mistakes,
)
from geistmed.outputs import PathLike
from geistmed.tasks.task import Metrics, Task, averages


def claim_report(report: PathLike, inputs: Iterable[Path]) -> Path:
    """Claim the report's file, which must lie in no model's folder."""
    file = Path(report)
    for folder in (*(file.parent.resolve() / file.name).parents, *file.resolve().parents):
        if is_model_folder(folder):
            raise GeistmedError(
                f"{file} would be inside the model folder {folder}. The report holds text from "
                "the data, and models get shared, so write it elsewhere."
            )
    return claim_file(file, inputs)


def write_report(
    file: Path,
    facts: dict[str, str],
    task: Task,
    gold: Sequence[Document],
    predicted: Sequence[Document],
    metrics: Metrics,
    warnings: Sequence[str] = (),
) -> None:
    """Write the scores, curves and worst errors, under the `facts` of the evaluation."""
    gold, predicted = list(map(trimmed, gold)), list(map(trimmed, predicted))
    has_entities = predicted[0].entities is not None
    has_matrix = has_entities or predicted[0].label is not None
    wrong, mistakes = (
        entity_mistakes(gold, predicted) if has_entities else label_mistakes(task, gold, predicted)
    )
    pairs = zip(gold, predicted, strict=True)
    right = [
        (truth, guess)
        for truth, guess in pairs
        if guess.evidence and task.items(truth) == task.items(guess)
    ]
    tables = {
        key.removeprefix("per_"): table
        for key, table in metrics.items()
        if key.startswith("per_") and isinstance(table, dict) and table
    }
    write_page(
        file,
        files(__package__).joinpath("page.html.jinja").read_text("utf-8"),
        facts=facts,
        metrics=metrics,
        averages=averages(metrics),
        warnings=warnings,
        tables=tables,
        columns={
            kind: list(dict.fromkeys(name for row in table.values() for name in averages(row)))
            for kind, table in tables.items()
        },
        examples=[(truth.id, evidence_of(truth, guess)) for truth, guess in right[:SHOWN]],
        confusion=figures.confusion(gold, predicted) if has_matrix else None,
        curves=figures.curves(task, gold, predicted),
        size=figures.SIZE,
        has_entities=has_entities,
        wrong=wrong,
        mistakes=mistakes,
    )
