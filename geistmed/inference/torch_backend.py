"""Predicting with torch."""

from functools import partial
from typing import Any

from geistmed import plugins
from geistmed.errors import GeistmedError
from geistmed.hub.models import (
    check_length,
    check_vocabulary,
    load_config,
    load_model,
    max_tokens,
    task_for,
)
from geistmed.hub.parts import Located
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.inference.backend import Backend, BackendOptions, trained_length
from geistmed.inference.inference import compute_logits
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.task import Task
from geistmed.training.hardware import Hardware


def find_task(config: Any, name: str) -> Task:
    """Return the task that a model was fine-tuned for, and refuse a model that has none."""
    if not (task := task_for(config)):
        raise GeistmedError(
            f"{name} has no head for any of the tasks {', '.join(plugins.find('tasks'))}. "
            "Train one with `geistmed finetune`."
        )
    return task


def task_and_config(located: Located) -> tuple[Task, Any]:
    config = load_config(located)
    return find_task(config, located.name), config


def open_backend(located: Located, task: Task, options: BackendOptions) -> Backend:
    """Load a model's weights onto the device, in the fastest precision that is allowed."""
    hardware = Hardware.choose(options.device, options.precision)
    assert task.auto_class is not None
    model, fresh = load_model(located, load_config(located), task.auto_class)
    if fresh:
        raise GeistmedError(f"{located.name} lacks the weights of its head ({min(fresh)}).")
    hardware = hardware.fastest_for(model)
    hardware.hold(model)
    tokenizer = load_tokenizer(located)
    check_vocabulary(model, tokenizer)
    length = check_length(model, options.max_length or trained_length(located, max_tokens(model)))
    encoder = DocumentEncoder(tokenizer, length, options.truncate)
    return Backend(encoder, partial(compute_logits, model, encoder, hardware=hardware))
