"""The base of every learner that starts from a transformers model."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import set_seed

from geistmed.cards.history import History
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.finetuning.labelled import Splits
from geistmed.finetuning.learner import Learner, Trained
from geistmed.finetuning.learners.heads import Head
from geistmed.finetuning.settings import FinetuneSettings, Hyperparameters
from geistmed.hub.locate import locate
from geistmed.hub.models import check_length, check_vocabulary
from geistmed.hub.page import show_the_page
from geistmed.hub.saving import save_model
from geistmed.hub.tokenizer import load_tokenizer, warn_if_umlauts_are_lost
from geistmed.inference.inference import Computed, compute_together, tune_and_decode
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.task import Task
from geistmed.training.checkpoints import weights_fingerprint
from geistmed.training.hardware import Hardware
from geistmed.training.sharding import launched_with_fsdp


def trained_weights(network: Any) -> dict[str, Tensor]:
    """Copy the weights that are not frozen."""
    return {
        name: parameter.detach().to("cpu", copy=True)
        for name, parameter in network.named_parameters()
        if parameter.requires_grad
    }


class EncoderLearner(Learner):
    """Loads `settings.model` with the task's head, tokenizes the data, predicts and saves.

    A subclass writes `fit`, in which `start` gives it a network and `outputs` runs one.

    Attributes:
        encoder: Turns a document into the windows that the network reads.
        hardware: The device, and the precision for scoring.
        training_hardware: The same device, in the fastest precision for this network.
    """

    takes = frozenset({"max_length", "truncate", "layers"})

    def __init__(self, settings: FinetuneSettings, task: Task) -> None:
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
        if self.task.field == "entities":
            show_the_page(self.tokenizer.backend_tokenizer)

        self.head = self.make_head()
        self.config, self.task_settings = self.head.config, self.head.task_settings
        decoding = {"min_span_score": settings.min_span_score} if settings.min_span_score else {}
        self.task_settings |= decoding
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
        self.shared_settings = {
            "max_length": length,
            "truncate": settings.truncate,
            "min_label_count": settings.min_label_count,
            "lora": settings.lora,
            "layers": settings.layers,
            **decoding,
        }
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
        """Run the network. Returns each encoded document of a role with its windows' outputs."""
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
