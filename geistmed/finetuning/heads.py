"""Putting a task's head on a model."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from geistmed.checkpoints.locate import Located
from geistmed.checkpoints.models import load_config, load_model, saved_head
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)


class Head:
    """Keeps a trained head of this kind that knows all the classes; otherwise starts a new one."""

    def __init__(
        self, located: Located, task: Task, classes: list[str], own: dict[str, Any]
    ) -> None:
        self.located, self.task = located, task
        self.config = config = load_config(located)
        head = saved_head(config)
        is_multilabel = config.problem_type == "multi_label_classification"
        self.is_new = not (
            head == task.auto_class
            and is_multilabel == (task.problem_type == "multi_label_classification")
            and set(classes) <= set(config.id2label.values())
        )
        if self.is_new:
            config.id2label = dict(enumerate(classes))
            if head not in ("AutoModel", "AutoModelForMaskedLM"):
                log.warning(
                    "%s has a head for another task or other labels; it gets a new one.",
                    located.name,
                )
        config.update(own | {"label_thresholds": None})  # they were tuned to the old weights
        config.label2id = {name: index for index, name in config.id2label.items()}
        config.problem_type, config.finetuning_task = task.problem_type, task.name
        if hasattr(config, "attention_probs_dropout_prob"):
            config.attention_probs_dropout_prob = 0.0  # it would leave the fused kernel

    def load(self, targets: Sequence[np.ndarray] = ()) -> Any:
        """A model to start from. `targets` are those of the training rows."""
        model, _ = load_model(self.located, copy.deepcopy(self.config), self.task.auto_class)
        if self.is_new:  # an old head of the same shape may have been loaded
            output = output_layer(model)
            self._reset(output)
            if targets and (shares := self.task.priors(targets)) is not None:
                output.bias.data.copy_(torch.from_numpy(shares).logit())
                # Through BERT's next-sentence pooler, sparse labels are learned late and unevenly.
                for pooling in _linear_maps(getattr(model.base_model, "pooler", None)):
                    self._reset(pooling)
        return model

    def _reset(self, layer: nn.Linear) -> None:
        nn.init.normal_(layer.weight, std=self.config.initializer_range)
        nn.init.zeros_(layer.bias)


def output_layer(model: Any) -> nn.Linear:
    return _linear_maps(model.classifier)[-1]


def _linear_maps(module: nn.Module | None) -> list[nn.Linear]:
    return [x for x in module.modules() if isinstance(x, nn.Linear)] if module else []
