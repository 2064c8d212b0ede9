"""Arguments and options that several commands share. Their names are the settings' fields."""

import dataclasses
from typing import Annotated, Any, TypeVar

from typer import Argument, Context, Option

T = TypeVar("T")

READING = "Reading data"
TRAINING = "Training"

Model = Annotated[str, Argument(help="A model folder or a Hub id, as NAME or NAME@REVISION.")]
Corpus = Annotated[list[str], Argument(help="Files, folders, globs or Hub datasets.")]
OutFolder = Annotated[str, Option(metavar="DIR", help="The folder to write.")]
Task = Annotated[str, Option(help="ner, classify, multilabel, nli, or a plugin's task.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what the output holds.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Precision = Annotated[
    str, Option(help="auto, fp32 or bf16. With auto, a CPU that has bf16 trains in it.")
]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]


def reading(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel=READING)


def training(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel=TRAINING)


Format = Annotated[str | None, reading("The format, where the file does not tell.")]
TextColumn = Annotated[str | None, reading("The text's column: a name, or a number from 1.")]
LabelColumn = Annotated[str | None, reading("The label's column: a name, or a number from 1.")]

Lr = Annotated[float | None, training("The peak learning rate.")]
BatchSize = Annotated[int | None, training("Rows in one optimizer step, over all devices.")]
MicroBatchSize = Annotated[
    int | None, training("Rows in one pass through one device. Less needs less memory.")
]
Lora = Annotated[bool, training("Train small adapters, not the whole model.", "--lora")]
SaveEvery = Annotated[int | None, training("Steps between checkpoints. Else half an hour.")]
Resume = Annotated[bool, training("Go on from the last checkpoint in --out.", "--resume")]
ReportTo = Annotated[
    str | None, training("Log the loss to tensorboard, mlflow, wandb or the like.")
]


def settings(kind: type[T], context: Context, **other: Any) -> T:
    """The settings object for a command, from its parameters of the same names."""
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: context.params[name] for name in names & context.params.keys()} | other)
