"""Putting a task's head on a model, with whatever the model's old head knew."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from geistmed.data.document import Document
from geistmed.hub.locate import Located
from geistmed.hub.models import (
    drop_task_settings,
    keep_first_layers,
    load_config,
    load_model,
    saved_head,
)
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)

MULTI_LABEL = "multi_label_classification"
BERT_STD = 0.02  # of new weights
NO_HEAD = ("AutoModel", "AutoModelForMaskedLM")


class Head:
    """Loads a model with a head for the labels to learn.

    A trained head of the same kind is kept if it knows all the labels. If it knows only some, it
    keeps all that it knew and gets new outputs for the others. Any other head is replaced.

    Attributes:
        config: The config of the model with this head.
        task_settings: The entries of the config that the task's `prepare` made.
        is_new: Whether any output starts untrained.
    """

    def __init__(
        self,
        located: Located,
        task: Task,
        labels: Sequence[str],
        documents: Sequence[Document],
        layers: int | None = None,
    ) -> None:
        self.located, self.task = located, task
        self.config = config = load_config(located)
        old_head = saved_head(config)
        is_same_kind = old_head == task.auto_class and (config.problem_type == MULTI_LABEL) == (
            task.problem_type == MULTI_LABEL
        )
        old_classes = [config.id2label[index] for index in range(config.num_labels)]
        old_labels = task.labels_in(old_classes) if is_same_kind else []
        if set(old_labels) & set(labels):
            documents = [*documents, *task.examples_of_head(config)]
        classes, self.task_settings = task.prepare(labels, documents)
        self.is_new = not (is_same_kind and set(classes) <= set(old_classes))
        self._old_rows: dict[str, int] = {}  # of the classes whose outputs are carried over
        if self.is_new:
            if set(old_labels) & set(labels):
                classes, self.task_settings = task.prepare(
                    sorted({*labels, *old_labels}), documents
                )
                self._old_rows = {name: row for row, name in enumerate(old_classes)}
                log.info("The head of %s keeps what it knew, and gets new outputs.", located.name)
            elif old_head not in NO_HEAD:
                log.warning(
                    "%s has a head for another task or other labels; it gets a new one.",
                    located.name,
                )
            config.id2label = dict(enumerate(classes))
        drop_task_settings(config)  # they were tuned to the old weights
        config.update(self.task_settings)
        config.label2id = {name: index for index, name in config.id2label.items()}
        config.problem_type, config.finetuning_task = task.problem_type, task.name
        if hasattr(config, "attention_probs_dropout_prob"):
            config.attention_probs_dropout_prob = 0.0  # it would rule out the fused kernel
        if layers:
            keep_first_layers(config, layers)

    def load(self, targets: Sequence[np.ndarray] = ()) -> Any:
        """Return a model to start from. `targets` are those of the training rows."""
        assert self.task.auto_class is not None
        model, _ = load_model(self.located, copy.deepcopy(self.config), self.task.auto_class)
        if not self.is_new or self.task.auto_class in NO_HEAD:
            return model
        output = output_layer(model)
        self._reset(output)  # an old head of the same shape may have been loaded
        if targets and (shares := self.task.priors(targets)) is not None:
            output.bias.data.copy_(torch.from_numpy(shares).logit())
            if not self._old_rows:
                # Through BERT's next-sentence pooler, sparse labels are learned late and unevenly.
                for pooling in _linear_maps(getattr(model.base_model, "pooler", None)):
                    self._reset(pooling)
        if self._old_rows:
            self._copy_old_outputs(output, model.config.label2id)
        return model

    def _reset(self, layer: nn.Linear) -> None:
        nn.init.normal_(layer.weight, std=getattr(self.config, "initializer_range", BERT_STD))
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)

    def _copy_old_outputs(self, output: nn.Linear, rows: dict[str, int]) -> None:
        assert self.task.auto_class is not None
        old_model, _ = load_model(self.located, load_config(self.located), self.task.auto_class)
        old_output = output_layer(old_model)
        for name in rows.keys() & self._old_rows.keys():
            output.weight.data[rows[name]] = old_output.weight.data[self._old_rows[name]]
            output.bias.data[rows[name]] = old_output.bias.data[self._old_rows[name]]


def output_layer(model: Any) -> nn.Linear:
    """Return the head's last linear map. Families differ in what they call their head."""
    heads = [part for part in model.children() if part is not model.base_model]
    maps = [layer for head in heads for layer in _linear_maps(head)]
    return [layer for layer in maps if layer.out_features == model.config.num_labels][-1]


def _linear_maps(module: nn.Module | None) -> list[nn.Linear]:
    return [part for part in module.modules() if isinstance(part, nn.Linear)] if module else []
