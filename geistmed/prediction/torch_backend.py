"""Predicting with torch."""

from functools import partial
from typing import Any

from geistmed import plugins
from geistmed.checkpoints.locate import Located
from geistmed.checkpoints.models import (
    check_length,
    check_vocabulary,
    load_model,
    max_tokens,
    saved_head,
)
from geistmed.checkpoints.tokenizer import load_tokenizer
from geistmed.errors import GeistmedError
from geistmed.prediction.backend import Backend, Options, trained_length
from geistmed.prediction.inference import compute_logits
from geistmed.runtime.hardware import Hardware
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.task import Task


def find_task(config: Any, name: str) -> Task:
    """The task that a model was fine-tuned for, by us or by others."""
    head = saved_head(config)
    if getattr(config, "finetuning_task", None) in plugins.find("tasks"):
        task = plugins.load("tasks", config.finetuning_task)
        if task.auto_class == head:
            return task
    problem_type = None
    if head == "AutoModelForSequenceClassification":
        guessed = "regression" if config.num_labels == 1 else "single_label_classification"
        problem_type = config.problem_type or guessed
    for task in plugins.load_all("tasks").values():
        if (task.auto_class, task.problem_type) == (head, problem_type):
            return task
    raise GeistmedError(
        f"{name} has no head for any of the tasks {', '.join(plugins.find('tasks'))}. "
        "Train one with `geistmed finetune`."
    )


def open_backend(located: Located, config: Any, task: Task, options: Options) -> Backend:
    hardware = Hardware.choose(options.device, options.precision)
    model, fresh = load_model(located, config, task.auto_class)
    if fresh:
        raise GeistmedError(f"{located.name} lacks the weights of its head ({min(fresh)}).")
    hardware = hardware.fastest_for(model)
    hardware.hold(model)
    tokenizer = load_tokenizer(located)
    check_vocabulary(model, tokenizer)
    length = check_length(model, options.max_length or trained_length(located, max_tokens(model)))
    encoder = DocumentEncoder(tokenizer, length, options.truncate)
    return Backend(encoder, partial(compute_logits, model, encoder, hardware=hardware))
