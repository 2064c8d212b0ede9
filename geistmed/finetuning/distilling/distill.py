"""`geistmed distill`."""

import copy
import logging
from dataclasses import asdict, dataclass
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from transformers import set_seed

from geistmed.cards.history import History, Step
from geistmed.claims import claim_folder, claiming
from geistmed.data.corpora import corpus_paths
from geistmed.data.document import Document
from geistmed.data.locations import input_paths
from geistmed.errors import GeistmedError, count_of, listed
from geistmed.finetuning.distilling.corpus import Corpus, copy_count, swapped_copies
from geistmed.finetuning.distilling.lessons import DistillJob, Lessons
from geistmed.finetuning.distilling.settings import DistillSettings
from geistmed.finetuning.distilling.teacher import Teacher, side_by_side
from geistmed.finetuning.labelled import LabelledData, Splits
from geistmed.finetuning.settings import WARMUP, Hyperparameters
from geistmed.hub import narrow
from geistmed.hub.parts import copy_task_files
from geistmed.hub.replacing import staged_model
from geistmed.hub.saving import save_model
from geistmed.inference.card_example import add_example
from geistmed.inference.evaluation.cautions import cautions, overlaps
from geistmed.processes import holding_signals, process_count
from geistmed.spool import Spool
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.scores import Metrics
from geistmed.tasks.task import Task
from geistmed.training.checkpoints import (
    Checkpoints,
    check_output,
    own_checkpoints,
    remove_checkpoints,
)
from geistmed.training.hardware import Hardware
from geistmed.training.loop import train

log = logging.getLogger(__name__)


class Pace(NamedTuple):
    """How fast and how long a student learns."""

    lr: float
    step_tokens: int
    min_steps: int
    min_epochs: int
    max_epochs: int


# A step of the first has four windows of 128 tokens, less their overlap. A narrow student starts
# from nothing, and its steps are cheap.
FROM_THE_TEACHERS_LAYERS, NARROW = Pace(2e-4, 384, 1000, 2, 30), Pace(1e-3, 1024, 4000, 5, 100)
MAX_BATCH_SIZE = 32
ENOUGH_PREDICTIONS = 50  # by the teacher in the held-out text, for an agreement to mean much


@dataclass(frozen=True)
class DistillResult:
    """What `distill` has made.

    Example:
        >>> result.metrics["f1"] - result.teacher_metrics["f1"]  # with test data

    Attributes:
        out: The student's folder.
        metrics: `agreement` is the task's main score on held-out text, with the teacher's
            predictions as the gold labels. `speedup` is the teacher's time on that text divided by
            the student's. With test data, the student's scores on it are here too.
        teacher_metrics: The teacher's scores on the test data, if there is any.
        settings: The settings of the run, as in the model's history.
        warnings: Reasons not to believe `metrics`.
    """

    out: Path
    metrics: Metrics
    teacher_metrics: Metrics
    settings: dict[str, Any]
    warnings: list[str]


@claiming()
def distill(settings: DistillSettings) -> DistillResult:
    """Train a smaller student to predict what a fine-tuned model does.

    Args:
        settings: The teacher, the unlabelled text and the output folder.

    Example:
        >>> result = distill(DistillSettings("tagger", "letters/", "small-tagger"))
        >>> sorted(result.metrics)
        ['agreement', 'speedup']
    """
    if process_count() > 1:
        raise GeistmedError("Distilling runs in one process. Start it without torchrun.")
    if settings.width is not None:
        narrow.check_width(settings.width)
    inputs = [*corpus_paths(settings.corpus), *input_paths(settings.train, settings.test)]
    out = claim_folder(settings.out, True, inputs, settings.teacher)
    check_output(out, settings)
    hardware = Hardware.choose(settings.device, settings.precision)
    teacher = Teacher(settings.teacher, hardware, settings.max_length)
    width = settings.width
    layers = (
        (settings.layers or narrow.LAYERS) if width else teacher.student_layers(settings.layers)
    )
    labelled = _read_labelled(settings, teacher)
    train_documents, test_documents = (
        labelled[role].documents if role in labelled else [] for role in ("train", "test")
    )
    with Spool[Any](out) as text_spool, Spool[Any](out) as lesson_spool:
        corpus = Corpus(
            settings.corpus, settings, teacher, text_spool, train_documents, test_documents
        )
        encoded = {role: list(map(teacher.encoder, labelled[role].documents)) for role in labelled}
        copies, hyperparameters = _plan(settings, teacher.task, corpus, encoded.get("train", []))
        used = {
            "task": teacher.task.name,
            "layers": layers,
            **({"width": width} if width else {}),
            "teacher_layers": teacher.config.num_hidden_layers,
            "max_length": teacher.encoder.max_length,
            "swapped_copies": copies,
            **asdict(hyperparameters),
        }
        records = [
            corpus.record("train", corpus.is_learned),
            corpus.record("validation", corpus.is_held_out),
            *(data.record(role, encoded[role]) for role, data in labelled.items()),
        ]
        learned = [record.fingerprint for record in records if record.role == "train"]
        checkpoints = Checkpoints(out, used | {"teacher": teacher.fingerprint, "data": learned})
        if settings.resume and own_checkpoints(out):
            checkpoints.latest()  # refuses other data or settings before the teacher's long pass

        lessons = Lessons(teacher, lesson_spool)
        job = _ask_teacher(lessons, corpus, train_documents, copies, hyperparameters)
        set_seed(settings.seed)
        student = teacher.new_student(layers, width)
        log.info(
            "A student of %s learns for %s.",
            count_of(layers, "layer"),
            count_of(job.schedule.steps, "step"),
        )
        with holding_signals():  # the loop stops at one, and a finished run is saved in spite of it
            train(job, student, settings, teacher.hardware, checkpoints)
            used |= {"steps": job.schedule.steps, "scored_on": "test" if test_documents else None}
            step = Step("distill", used, {}, job.state["seconds"], records, corpus.notes)
            step.hardware = teacher.hardware.describe()
            teacher_metrics = _measure(step, teacher, student, corpus, labelled)
            step.warnings += overlaps(
                train_documents, test_documents, "test", settings.group_column
            )
            _save(teacher, student, step, out)
            remove_checkpoints(out)
    return DistillResult(out, step.metrics, teacher_metrics, step.settings, step.warnings)


def _read_labelled(settings: DistillSettings, teacher: Teacher) -> Splits:
    sources = {"train": settings.train, "test": settings.test}
    labelled = {
        role: LabelledData.read(source, settings, teacher.task, role)
        for role, source in sources.items()
        if source is not None
    }
    known = set(teacher.task.labels_in(list(teacher.class_ids)))
    for data in labelled.values():
        labels = set(data.label_counts(teacher.task))
        if labels and not labels & known:
            raise GeistmedError(
                f"The teacher knows none of the labels in {data.name}: {listed(labels)}. "
                f"Give data with its own labels: {listed(known)}."
            )
        if unknown := labels - known:
            log.warning(
                "The teacher lacks these labels of %s, so its student does not learn them: %s.",
                data.name,
                listed(unknown),
            )
    return labelled


def _plan(
    settings: DistillSettings, task: Task, corpus: Corpus, labelled: list[Encoded]
) -> tuple[int, Hyperparameters]:
    """Return the number of swapped copies, and the hyperparameters that suit all the text."""
    # Each size is a number of tokens and a number of windows.
    of_corpus = np.array([corpus.tokens, corpus.windows])[:, corpus.is_learned].sum(1)
    windows = sum(len(encoded.windows) for encoded in labelled)
    of_labelled = np.array([sum(encoded.length for encoded in labelled), windows])
    of_all, of_copy = of_corpus + of_labelled, of_labelled if labelled else of_corpus
    copies = copy_count(int(of_all[0]), int(of_copy[0])) if task.swaps_mentions else 0
    tokens, rows = (of_all + copies * of_copy).tolist()

    pace = NARROW if settings.width else FROM_THE_TEACHERS_LAYERS
    rows_per_step = round(pace.step_tokens * rows / tokens)
    batch_size = settings.batch_size or min(max(rows_per_step, 1), MAX_BATCH_SIZE)
    needed_epochs = ceil(pace.min_steps / ceil(rows / batch_size))
    epochs = settings.epochs or min(max(needed_epochs, pace.min_epochs), pace.max_epochs)
    lr = settings.lr or pace.lr
    return copies, Hyperparameters(lr, batch_size, WARMUP, epochs, settings.seed)


def _ask_teacher(
    lessons: Lessons,
    corpus: Corpus,
    gold: list[Document],
    copies: int,
    hyperparameters: Hyperparameters,
) -> DistillJob:
    network = lessons.teacher.load()
    lessons.teacher.hardware.hold(network)
    if gold:  # first, since a fault in the labels would show here
        lessons.add(network, gold, len(gold), labelled=True)
    labelled = range(len(lessons))
    texts, count = corpus.documents(corpus.is_learned), int(corpus.is_learned.sum())
    predicted = lessons.add(network, texts, count, returns_predictions=copies > 0)
    if copies:
        texts = swapped_copies(gold, predicted, copies, hyperparameters.seed)
        lessons.add(network, texts, copies * len(gold or predicted))
    return DistillJob(lessons, range(labelled.stop, len(lessons)), labelled, hyperparameters)


def _measure(
    step: Step, teacher: Teacher, student: Any, corpus: Corpus, labelled: Splits
) -> Metrics:
    """Enter the student's figures in its step, and return the teacher's scores on the test data."""
    task, networks = teacher.task, [teacher.load(), copy.deepcopy(student)]
    for network in networks:
        teacher.hardware.hold(network)  # which may round the weights, hence the copy
    log.info(
        "Comparing both models on %s.", count_of(corpus.is_held_out.sum(), "held-out document")
    )
    held_out = corpus.documents(corpus.is_held_out)
    by_teacher, by_student, speedup = side_by_side(teacher, networks, held_out)
    agreement = task.score(by_teacher, by_student)[task.metric]
    step.metrics = {"agreement": agreement, "speedup": speedup}
    predictions = sum(len(task.items(document)) for document in by_teacher)
    if predictions < ENOUGH_PREDICTIONS:
        step.warnings.append(
            f"The teacher made {count_of(predictions, 'prediction')} in the held-out text, too "
            "few for a reliable agreement. A larger corpus would give a better student too."
        )
    if "test" not in labelled:
        return {}
    gold = labelled["test"].documents
    by_teacher, by_student = (teacher.for_scoring(teacher.outputs(one, gold)) for one in networks)
    step.metrics = task.score(gold, by_student, True) | step.metrics
    step.warnings += cautions(task, gold, by_student, "test")
    teacher_metrics = task.score(gold, by_teacher, True)
    step.notes.append(
        f"On the same test data, its teacher's {task.metric} is {teacher_metrics[task.metric]:.3f}."
    )
    return teacher_metrics


def _save(teacher: Teacher, student: Any, step: Step, out: Path) -> None:
    located = teacher.located
    history = History.inherit(located.folder, located.hub_id, located.revision)
    history.steps.append(step)
    with staged_model(out) as scratch:
        copy_task_files(located.folder, scratch)
        save_model(scratch, student, teacher.tokenizer, history)
    add_example(out)
