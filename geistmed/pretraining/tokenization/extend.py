"""The command `tokenizer extend`, which adds a corpus's pieces to a model."""

import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from geistmed.cards.history import History, Step
from geistmed.claims import claim_folder, claiming
from geistmed.errors import GeistmedError, require_positive
from geistmed.hub.locate import locate
from geistmed.hub.models import check_vocabulary, load_config, load_model, saved_head
from geistmed.hub.parts import Located, copy_task_files
from geistmed.hub.replacing import staged_model
from geistmed.hub.saving import save_model
from geistmed.hub.tokenizer import load_tokenizer, warn_if_umlauts_are_lost, with_backend
from geistmed.pretraining.tokenization.learning import LearningCorpus
from geistmed.pretraining.tokenization.settings import ExtendTokenizerSettings
from geistmed.pretraining.tokenization.vocabulary import add_pieces, check_kind

NOTE = (
    "Fertility was measured on the text that the pieces were learned from. "
    "The new embeddings are means of old ones, and need pretraining."
)


@dataclass(frozen=True)
class ExtendTokenizerResult:
    """What `extend_tokenizer` has added.

        print(f"{result.added} pieces lower the fertility to {result.fertility_after:.2f}.")

    Attributes:
        out: The new model's folder.
        added: The number of new pieces.
        vocab_size: The number of all pieces.
        fertility_before: The old tokenizer's tokens per word, on the corpus.
        fertility_after: The new tokenizer's tokens per word, on the corpus.
    """

    out: Path
    added: int
    vocab_size: int
    fertility_before: float
    fertility_after: float


@claiming()
def extend_tokenizer(settings: ExtendTokenizerSettings) -> ExtendTokenizerResult:
    """Add pieces from the words that many documents share to a model. Old ids and weights stay.

        settings = ExtendTokenizerSettings("deepset/gbert-base", "letters", "extended")
        result = extend_tokenizer(settings)

    Args:
        settings: The model, the corpus, the output folder and the options.
    """
    started = time.monotonic()
    require_positive(pieces=settings.pieces)
    corpus = LearningCorpus(settings.corpus, settings)
    out = claim_folder(settings.out, settings.overwrite, corpus.paths, settings.model)
    located = locate(settings.model)
    history = History.inherit(located.folder, located.hub_id, located.revision)
    old_tokenizer = load_tokenizer(located)
    check_kind(old_tokenizer.backend_tokenizer, located.name)
    warn_if_umlauts_are_lost(old_tokenizer, located.name)
    model, random_weights = _load_whole(located)
    check_vocabulary(model, old_tokenizer)

    words = corpus.count(old_tokenizer.backend_tokenizer).words
    backend, replaced = add_pieces(old_tokenizer.backend_tokenizer, words, settings.pieces)
    if not replaced:
        raise GeistmedError(
            f"{located.name} already has a piece for every word shared by "
            f"{corpus.enough_holders}, so there is nothing to add. Give more documents."
        )
    corpus.warn_if_short(len(replaced), settings.pieces)
    new_tokenizer = with_backend(old_tokenizer, backend)
    _add_rows(model, replaced)

    (before, after), records = corpus.assess(old_tokenizer, new_tokenizer)
    recorded = {"pieces": len(replaced), **settings.thresholds}
    metrics = {"fertility_before": before, "fertility_after": after}
    seconds = time.monotonic() - started
    history.steps.append(Step("tokenizer extend", recorded, metrics, seconds, records, [NOTE]))
    trained = {key: value for key, value in model.state_dict().items() if key not in random_weights}
    with staged_model(out) as scratch:
        copy_task_files(located.folder, scratch)
        save_model(scratch, model, new_tokenizer, history, trained)
    return ExtendTokenizerResult(out, len(replaced), len(new_tokenizer), before, after)


def _load_whole(located: Located) -> tuple[Any, set[str]]:
    """Load the model with its head and pooler, and name those of its weights that are random."""
    config = load_config(located)
    encoder, missing = load_model(located, copy.deepcopy(config), "AutoModel")
    if (auto_class := saved_head(config)) == "AutoModel":
        return encoder, missing
    model, random_weights = load_model(located, config, auto_class)
    # A head's class may leave out a pooler that the checkpoint has.
    if not missing and getattr(encoder, "pooler", None) is not None:
        model.base_model.pooler = encoder.pooler
    return model, random_weights


@torch.no_grad()
def _add_rows(model: Any, replaced: Mapping[int, list[int]]) -> None:
    """Add a row for each new piece, as the mean of those it replaces, in the output layer too.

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
        for new_id, old_ids in replaced.items():
            table[new_id] = table[old_ids].mean(dim=0)
