"""The masked-language model that pretraining starts from: a checkpoint's, or a new one."""

import logging
from itertools import takewhile
from typing import Any

import transformers

from geistmed.cards.history import History
from geistmed.errors import GeistmedError
from geistmed.hub.models import load_config, load_model, saved_head
from geistmed.hub.parts import Located
from geistmed.pretraining.settings import SIZES

log = logging.getLogger(__name__)

POSITIONS = 512


def _set_dropout(config: Any, dropout: float | None) -> None:
    if dropout is not None:
        config.hidden_dropout_prob = dropout
        # Where attention has no dropout, it runs in the fused kernel and should stay there.
        if getattr(config, "attention_probs_dropout_prob", 0):
            config.attention_probs_dropout_prob = dropout


def load_masked_model(located: Located, dropout: float | None) -> tuple[Any, set[str]]:
    """Return the model, and the names of the weights that the checkpoint did not supply."""
    if not (located.folder / "config.json").exists():
        raise GeistmedError(
            f"{located.name} has no config.json, so it is no model. To train a new one with this "
            "tokenizer, pass --from-scratch base."
        )
    config = load_config(located)
    _set_dropout(config, dropout)
    if saved_head(config) not in ("AutoModel", "AutoModelForMaskedLM"):
        log.warning("The task head of %s is left out. Fine-tune the result again.", located.name)
    model, fresh = load_model(located, config, "AutoModelForMaskedLM")
    if fresh:
        log.warning("%s has no masked-LM head; it gets a new one.", located.name)
    return model, fresh


def untrained_tokens(history: History, tokenizer: Any) -> range:
    """Return the ids of the pieces that `tokenizer extend` has added since the last pretraining."""
    since = takewhile(lambda step: step.command != "pretrain", reversed(history.steps))
    added = sum(step.settings["pieces"] for step in since if step.command == "tokenizer extend")
    return range(len(tokenizer) - added, len(tokenizer))


def new_masked_model(tokenizer: Any, size: str, length: int | None, dropout: float | None) -> Any:
    """Make a BERT for a WordPiece tokenizer, and a RoBERTa for any other."""
    if tokenizer.pad_token_id is None:
        raise GeistmedError("The tokenizer has no padding token. Set one in tokenizer_config.json.")
    layers, width = SIZES[size]
    fields = {
        "vocab_size": len(tokenizer),
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
        "max_position_embeddings": max(POSITIONS, length or 0),
        "pad_token_id": tokenizer.pad_token_id,
    }
    if type(tokenizer.backend_tokenizer.model).__name__ == "WordPiece":
        config = transformers.BertConfig(**fields)
    else:
        fields["max_position_embeddings"] += tokenizer.pad_token_id + 1
        config = transformers.RobertaConfig(
            **fields,
            type_vocab_size=2 if "token_type_ids" in tokenizer.model_input_names else 1,
            layer_norm_eps=1e-5,
            bos_token_id=tokenizer.cls_token_id,
            eos_token_id=tokenizer.sep_token_id,
        )
    _set_dropout(config, dropout)
    return transformers.AutoModelForMaskedLM.from_config(config)
