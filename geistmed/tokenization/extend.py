"""`geistmed tokenizer extend`."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from geistmed.cards.history import History, Step
from geistmed.checkpoints.locate import Located, locate
from geistmed.checkpoints.models import check_vocabulary, load_config, load_model, saved_head
from geistmed.checkpoints.replacing import staged_model
from geistmed.checkpoints.saving import save_model
from geistmed.checkpoints.tokenizer import load_tokenizer, warn_if_umlauts_are_lost, with_backend
from geistmed.claims import claim_folder, claiming
from geistmed.data.corpora import corpus_paths
from geistmed.errors import GeistmedError, require_positive
from geistmed.outputs import PathLike
from geistmed.tokenization.learning import LearningSettings, Material
from geistmed.tokenization.vocabulary import add_pieces, check_kind

NOTE = (
    "Fertility was measured on the text that the pieces were learned from. "
    "The new embeddings are means of old ones, and need pretraining."
)


@dataclass(frozen=True)
class ExtendTokenizerSettings(LearningSettings):
    model: PathLike
    corpus: Sequence[PathLike]
    out: PathLike
    pieces: int = 3000


@dataclass(frozen=True)
class ExtendTokenizerResult:
    out: Path
    added: int
    vocab_size: int
    fertility_before: float  # both on the corpus
    fertility_after: float


@claiming()
def extend_tokenizer(settings: ExtendTokenizerSettings) -> ExtendTokenizerResult:
    """Add pieces from the frequent words of a corpus to a model. Old ids and weights stay."""
    started = time.monotonic()
    require_positive(pieces=settings.pieces)
    out = claim_folder(
        settings.out, settings.overwrite, corpus_paths(settings.corpus), settings.model
    )
    material = Material(settings.corpus, settings)
    located = locate(settings.model)
    history = History.inherit(located.folder, located.hub_id, located.revision)
    old = load_tokenizer(located)
    check_kind(old.backend_tokenizer, located.name)
    warn_if_umlauts_are_lost(old, located.name)
    model, fresh = _load_whole(located)
    check_vocabulary(model, old)

    words = material.count(old.backend_tokenizer).words
    backend, replaced = add_pieces(old.backend_tokenizer, words, settings.pieces)
    if not replaced:
        raise GeistmedError(
            f"{located.name} already has a piece for every word that is seen "
            f"{settings.min_word_count} times, so there is nothing to add. Give more text."
        )
    material.warn_if_short(len(replaced), settings.pieces)
    new = with_backend(old, backend)
    _add_rows(model, replaced)

    (before, after), records = material.assess(old, new)
    recorded = {"pieces": len(replaced), **settings.thresholds}
    metrics = {"fertility_before": before, "fertility_after": after}
    seconds = time.monotonic() - started
    history.steps.append(Step("tokenizer extend", recorded, metrics, seconds, records, [NOTE]))
    trained = {key: value for key, value in model.state_dict().items() if key not in fresh}
    with staged_model(out) as scratch:
        save_model(scratch, model, new, history, trained)
    return ExtendTokenizerResult(out, len(replaced), len(new), before, after)


def _load_whole(located: Located) -> tuple[Any, set[str]]:
    """The model with its head and pooler, and those of its weights that are just random."""
    config = load_config(located)
    encoder, missing = load_model(located, copy.deepcopy(config), "AutoModel")
    if (auto_class := saved_head(config)) == "AutoModel":
        return encoder, missing
    model, fresh = load_model(located, config, auto_class)
    # A head's class may leave out a pooler that the checkpoint has.
    if not missing and getattr(encoder, "pooler", None) is not None:
        model.base_model.pooler = encoder.pooler
    return model, fresh


@torch.no_grad()
def _add_rows(model: Any, replaced: Mapping[int, list[int]]) -> None:
    """Each new row starts as the mean of those it replaces, in the output layer too.

    `resize_token_embeddings` loses the bias of an output layer that is not tied.
    """
    tables = {model.get_input_embeddings().weight}
    if (decoder := model.get_output_embeddings()) is not None:
        head = next(module for module in model.modules() if decoder in module.children())
        tables |= {*decoder.parameters(), *head.parameters(recurse=False)}
    # A model may have spare rows after its tokenizer's last id.
    size = model.config.vocab_size = max(max(replaced) + 1, model.config.vocab_size)
    for table in tables:
        table.data = torch.cat([table, table.new_zeros(size - len(table), *table.shape[1:])])
        for new, old in replaced.items():
            table[new] = table[old].mean(dim=0)
