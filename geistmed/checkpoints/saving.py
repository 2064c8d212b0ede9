"""A model folder: weights, tokenizer, history and card."""

from pathlib import Path
from typing import Any

from geistmed.cards.card import write_card
from geistmed.cards.history import History
from geistmed.checkpoints.models import max_tokens


def save_model(
    folder: Path,
    model: Any,
    tokenizer: Any,
    history: History,
    state_dict: dict[str, Any] | None = None,
) -> None:
    tokenizer.model_max_length = history.max_length = max_tokens(model)
    model.save_pretrained(folder, state_dict=state_dict)
    tokenizer.save_pretrained(folder)
    history.model_class = type(model).__name__
    history.mask_token = tokenizer.mask_token
    history.write(folder)
    write_card(folder, history)
