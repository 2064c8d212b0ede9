"""Putting a task's head on a model."""

import logging
from typing import Any

from torch import nn

from geistmed.checkpoints.locate import Located
from geistmed.checkpoints.models import load_config, load_model, saved_head
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)


def load_for_task(located: Located, task: Task, classes: list[str]) -> Any:
    """Keep a trained head of this kind that knows all the classes; otherwise start a new one."""
    config = load_config(located)
    head = saved_head(config)
    is_multilabel = config.problem_type == "multi_label_classification"
    keep = (
        head == task.auto_class
        and is_multilabel == (task.problem_type == "multi_label_classification")
        and set(classes) <= set(config.id2label.values())
    )
    if not keep:
        config.id2label = dict(enumerate(classes))
        config.label_thresholds = None
        if head not in ("AutoModel", "AutoModelForMaskedLM"):
            log.warning(
                "%s has a head for another task or other labels; it gets a new one.", located.name
            )
    config.label2id = {name: index for index, name in config.id2label.items()}
    config.problem_type, config.finetuning_task = task.problem_type, task.name
    if hasattr(config, "attention_probs_dropout_prob"):
        config.attention_probs_dropout_prob = 0.0  # it would leave the fused kernel

    model, _ = load_model(located, config, task.auto_class)
    if not keep:  # an old head of the same shape has been loaded
        *_, output = (part for part in model.classifier.modules() if isinstance(part, nn.Linear))
        nn.init.normal_(output.weight, std=config.initializer_range)
        nn.init.zeros_(output.bias)
    return model
