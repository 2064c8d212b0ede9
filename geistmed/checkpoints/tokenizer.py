"""Tokenizers, loaded so that they give the ids that the model was trained on."""

import json
import logging
from typing import Any

from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from geistmed.checkpoints.locate import Located
from geistmed.checkpoints.models import load_config, quiet_transformers
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)


def load_tokenizer(located: Located) -> Any:
    """The tokenizer of a model or tokenizer folder, as a class that has no rules of its own.

    A class such as `BertTokenizer` rebuilds its pipeline from defaults at every load, which
    overrides `tokenizer.json` and would drop the composition of umlauts that is added here.
    """
    folder = located.folder
    stock = _load_stock(located)
    file = folder / "tokenizer.json"
    backend = Tokenizer.from_file(str(file)) if file.exists() else stock.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()
    if not backend.num_special_tokens_to_add(False):
        backend.post_processor = stock.backend_tokenizer.post_processor

    present = backend.normalizer
    if present is None:
        backend.normalizer = normalizers.NFC()
    elif '"NFC"' not in present.__getstate__().decode():
        backend.normalizer = normalizers.Sequence([normalizers.NFC(), present])
    # A RoBERTa has one token type, whatever kind of tokenizer it was trained with.
    has_model = (folder / "config.json").exists()
    if has_model and getattr(load_config(located), "type_vocab_size", 0) < 2:
        stock.model_input_names = [x for x in stock.model_input_names if x != "token_type_ids"]
    return with_backend(stock, backend)


def with_backend(stock: Any, backend: Tokenizer) -> Any:
    """`backend` as a transformers tokenizer, with the special tokens and inputs of `stock`."""
    added = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    special = {
        role: added.get(token, token)
        for role, token in stock.special_tokens_map.items()
        if isinstance(token, str) and backend.token_to_id(token) is not None
    }
    pre_tokenizer = (
        json.loads(backend.pre_tokenizer.__getstate__()) if backend.pre_tokenizer else {}
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        add_prefix_space=pre_tokenizer.get("add_prefix_space", False),
        model_input_names=stock.model_input_names,
        model_max_length=stock.model_max_length,
        **special,
    )


def _load_stock(located: Located) -> Any:
    folder, options = located.folder, {}
    if (folder / "config.json").exists():
        options["config"] = load_config(located)
    vocabularies = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
    if not any(file for pattern in vocabularies for file in folder.glob(pattern)):
        raise GeistmedError(f"{located.name} has no tokenizer. Save one into that folder.")
    if not options and not (folder / "tokenizer_config.json").exists():
        options["tokenizer_type"] = "roberta" if (folder / "merges.txt").exists() else "bert"
    try:
        with quiet_transformers():
            return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, **options)
    except Exception as error:  # the tokenizers library raises plain Exception
        reason = str(error).strip().splitlines()[0]
        raise GeistmedError(f"The tokenizer of {located.name} does not load: {reason}") from error


def warn_if_umlauts_are_lost(tokenizer: Any, name: str) -> None:
    if tokenizer.tokenize("Öl schön") == tokenizer.tokenize("Ol schon"):
        log.warning(
            "The tokenizer of %s cannot tell 'Öl' from 'Ol', or 'schön' from 'schon'.", name
        )
