"""`geistmed export --to stock`: transformers' own Longformer, which loads without remote code."""

import time
from pathlib import Path
from typing import Any

import torch
import transformers

from geistmed import architectures
from geistmed.cards.history import History, Step
from geistmed.conversions.compare import largest_difference
from geistmed.conversions.long_sources import local_twins, longformer_probes
from geistmed.conversions.settings import ExportResult
from geistmed.conversions.sources import (
    OFFSETS,
    POSITIONS,
    ROBERTA_NAMES,
    Weights,
    bert_settings,
    rename,
)
from geistmed.errors import GeistmedError
from geistmed.hub.models import load_config, load_model, saved_head
from geistmed.hub.parts import Located, copy_task_files, task_settings
from geistmed.hub.replacing import staged_model
from geistmed.hub.saving import save_model
from geistmed.hub.tokenizer import load_tokenizer


def export_stock(located: Located, history: History, out: Path) -> ExportResult:
    """Write a geistmed Longformer as a stock one, after checking that both compute the same."""
    started = time.monotonic()
    config = load_config(located)
    if architectures.name_of(config.model_type) != "longformer":
        raise GeistmedError(
            f"{located.name} is a '{config.model_type}' model. Only a Longformer made by "
            "`geistmed convert` has a stock class that computes the same. Any goes --to onnx."
        )
    tokenizer = load_tokenizer(located)
    auto_class, notes = saved_head(config), _differences(config)
    if auto_class == "AutoModelForMaskedLM" and config.mlm_act != "gelu":
        auto_class = "AutoModel"
        notes.append(f"The stock masked-LM head cannot use {config.mlm_act}, so it is left out.")
    model, _ = load_model(located, config, auto_class)

    stock_config = transformers.LongformerConfig(
        **bert_settings(config) | task_settings(config.to_dict()),
        attention_window=config.layer_windows,
        attention_probs_dropout_prob=config.attention_probs_dropout_prob,
        max_position_embeddings=config.max_position_embeddings + config.pad_token_id + 1,
        sep_token_id=tokenizer.sep_token_id,
        tie_word_embeddings=config.tie_word_embeddings,
    )
    stock = getattr(transformers, auto_class).from_config(stock_config)
    weights = _stock_weights(model, auto_class)
    if not config.add_pooler:
        stock.base_model.pooler = None
    stock.load_state_dict({key: weights[key] for key in stock.state_dict()})

    length, limit = config.max_position_embeddings, config.full_attention_limit
    if limit >= length:
        # Every input is short, so compare the long path that the stock class corresponds to.
        model.config.full_attention_limit = 0
    difference = largest_difference(model, stock, longformer_probes(config, length, limit + 1))
    seconds = time.monotonic() - started
    history.steps.append(Step("export", {}, {"max_difference": difference}, seconds, [], notes))
    # Most stock heads have no pooler, but `LongformerModel` will look for it.
    pooler = {key: value for key, value in weights.items() if "pooler." in key}
    with staged_model(out) as scratch:
        copy_task_files(located.folder, scratch)
        save_model(scratch, stock, tokenizer, history, pooler | stock.state_dict())
    return ExportResult(out, difference, notes)


def _differences(config: Any) -> list[str]:
    """Return sentences that say where the stock class behaves differently."""
    notes = [
        "The stock class makes the first token global only for sequence classification. Pass a "
        "global_attention_mask that marks the first token to get the same results.",
        "The stock class pads every row to a whole window, and is slower.",
    ]
    if config.full_attention_limit:
        notes.insert(
            0,
            f"Short documents get the window too. Up to {config.full_attention_limit} tokens, "
            "where geistmed uses full attention, results therefore differ.",
        )
    return notes


@torch.no_grad()
def _stock_weights(model: Any, auto_class: str) -> Weights:
    """Return the stock class's weights, with the global projections and positions written out."""
    config, weights = model.config, dict(model.state_dict())
    if auto_class == "AutoModel":
        weights = {f"bert.{key}": value for key, value in weights.items()}
    weights |= {key: weights[key] + weights[local] for key, local in local_twins(weights).items()}
    table = model.base_model.embeddings.embed_positions(
        torch.arange(config.max_position_embeddings)
    )
    weights[POSITIONS] = torch.nn.functional.pad(table, (0, 0, config.pad_token_id + 1, 0))
    del weights[OFFSETS]

    if auto_class in ("AutoModelForMaskedLM", "AutoModelForSequenceClassification"):
        names = {bert: roberta for roberta, bert in ROBERTA_NAMES.items()}
        weights |= {rename(key, names): value.clone() for key, value in weights.items()}
    if "lm_head.decoder.bias" in weights:
        weights["lm_head.bias"] = weights["lm_head.decoder.bias"]
    prefix = {"bert.": "" if auto_class == "AutoModel" else "longformer."}
    return {rename(key, prefix): value for key, value in weights.items()}
