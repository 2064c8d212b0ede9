"""The model that a training run starts from."""

import hashlib
from typing import Any

from geistmed.checkpoints.models import max_tokens
from geistmed.errors import GeistmedError


def weights_fingerprint(model: Any) -> str:
    """Tells one starting model from another, by a sample of every tensor."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        sample = weight.detach().flatten()[:: max(weight.numel() // 256, 1)]
        digest.update(sample.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def check_length(model: Any, wanted: int | None) -> int:
    """The row length to use: the model's own, unless a shorter one is wanted."""
    limit = max_tokens(model)
    if wanted is not None and wanted > limit:
        raise GeistmedError(
            f"Rows of {wanted} tokens are too long for this model, which reads {limit}. "
            "Lower --max-length, or lengthen the model with `geistmed convert`."
        )
    return wanted or limit


def check_vocabulary(model: Any, tokenizer: Any) -> None:
    if len(tokenizer) > model.config.vocab_size:
        raise GeistmedError(
            f"The tokenizer has {len(tokenizer)} tokens, but the model only "
            f"{model.config.vocab_size}. Use the tokenizer that the model was trained with."
        )
