"""The base of every learner that starts from a transformers model, and that model's head."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import set_seed

from geistmed.cards.history import History
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.finetuning.labelled import Splits
from geistmed.finetuning.learner import Learner, Trained
from geistmed.finetuning.settings import FinetuneSettings, Hyperparameters
from geistmed.hub.locate import locate
from geistmed.hub.models import (
    check_length,
    check_vocabulary,
    drop_task_settings,
    keep_first_layers,
    load_config,
    load_model,
    saved_head,
)
from geistmed.hub.page import show_the_page
from geistmed.hub.parts import Located
from geistmed.hub.saving import save_model
from geistmed.hub.tokenizer import load_tokenizer, warn_if_umlauts_are_lost
from geistmed.inference.torch_backend import Computed, compute_together, tune_and_decode
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.spans import UNTUNED, SpanTask
from geistmed.tasks.task import Task
from geistmed.training.checkpoints import weights_fingerprint
from geistmed.training.hardware import Hardware
from geistmed.training.sharding import launched_with_fsdp

log = logging.getLogger(__name__)

MULTI_LABEL = "multi_label_classification"
BERT_STD = 0.02  # of new weights
NO_HEAD = ("AutoModel", "AutoModelForMaskedLM")


class Head:
    """A head for the labels to learn, and the model to put it on.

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


def trained_weights(network: Any) -> dict[str, Tensor]:
    """Copy the weights that are not frozen."""
    return {
        name: parameter.detach().to("cpu", copy=True)
        for name, parameter in network.named_parameters()
        if parameter.requires_grad
    }


class EncoderLearner(Learner):
    """A learner that loads `settings.model` with the task's head, tokenizes, predicts and saves.

    A subclass writes `fit`, in which `start` gives it a network and `outputs` runs one.

    Attributes:
        encoder: Turns a document into the windows that the network reads.
        hardware: The device, and the precision for scoring.
        training_hardware: The same device, in the fastest precision for this network.
    """

    takes = frozenset({"max_length", "truncate", "layers"})

    def __init__(self, settings: FinetuneSettings, task: Task) -> None:
        if isinstance(task, SpanTask):
            self.takes |= {"min_span_score"}
        super().__init__(settings, task)
        if launched_with_fsdp():
            raise GeistmedError(
                "FSDP is for pretraining only. To fine-tune on several GPUs, start with plain "
                "`torchrun`, and add --lora if memory is short."
            )
        self.hardware = Hardware.choose(settings.device, settings.precision)

    def prepare(self, data: Splits, labels: list[str]) -> None:
        settings = self.settings
        self.data, self.labels = data, labels
        self.located = located = locate(settings.model)  # only now that the data has been checked
        self.history = History.inherit(located.folder, located.hub_id, located.revision)
        self.tokenizer = load_tokenizer(located)
        warn_if_umlauts_are_lost(self.tokenizer, located.name)
        if self.task.field == "entities" and "page" not in self.without:
            show_the_page(self.tokenizer.backend_tokenizer)

        self.head = self.make_head()
        is_untuned = isinstance(self.task, SpanTask) and "span tuning" in self.without
        decoding = dict(UNTUNED) if is_untuned else {}
        if settings.min_span_score:
            decoding["min_span_score"] = settings.min_span_score
        self.config, self.task_settings = self.head.config, self.head.task_settings | decoding
        self.config.update(decoding)
        set_seed(settings.seed)
        network = self.head.load()
        check_vocabulary(network, self.tokenizer)
        self._fingerprint = weights_fingerprint(network)
        self.training_hardware = self.hardware.fastest_for(network)
        self.hardware_name = self.training_hardware.describe()

        length = self.window_length(check_length(network, settings.max_length))
        self.encoder = DocumentEncoder(self.tokenizer, length, settings.truncate)
        self.encoded = {role: list(map(self.encoder, data[role].documents)) for role in data}
        self.settled = {"max_length": length}
        self.hyperparameters = Hyperparameters.unless_given(settings, 1.0, 1, 1)

    def make_head(self) -> Head:
        documents = self.data["train"].documents
        return Head(self.located, self.task, self.labels, documents, self.settings.layers)

    def window_length(self, limit: int) -> int:
        """Choose how many tokens the model reads at once, in validation and in later use."""
        return limit

    @property
    def identity(self) -> dict[str, Any]:
        return super().identity | {"model": self._fingerprint}

    def start(self, seed: int) -> Any:
        """Return the network that a run with this seed starts from. Here, all of it is frozen."""
        set_seed(seed)
        return self.head.load().requires_grad_(False).to(self.hardware.kind)

    def outputs(self, network: Any, role: str) -> Computed:
        """Run the network, and return each document of a role with its windows' outputs."""
        return compute_together(network, self.encoder, self.encoded[role], self.hardware, True)

    def predict(self, trained: Trained, role: str) -> list[Document]:
        computed = self.outputs(trained.network, role)
        if role == "validation":
            return tune_and_decode(trained.task, computed, trained.config)
        return [trained.task.decode_for_scoring(*pair, trained.config) for pair in computed]

    def weights(self, trained: Trained) -> dict[str, np.ndarray]:
        return {name: weight.numpy() for name, weight in trained_weights(trained.network).items()}

    def restore(self, seed: int, weights: dict[str, np.ndarray]) -> Trained:
        network = self.start(seed)
        tensors = {name: torch.from_numpy(weight) for name, weight in weights.items()}
        network.load_state_dict(tensors, strict=False)
        return Trained(self.task, network.config, network.to(self.hardware.kind))

    def save(self, trained: Trained, folder: Path, history: History) -> None:
        save_model(folder, trained.network, self.tokenizer, history)
