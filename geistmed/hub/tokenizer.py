"""Tokenizers, loaded so that they give the ids that the model was trained on."""

import json
import logging
import unicodedata
from collections.abc import Callable
from typing import Any

from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from geistmed.errors import GeistmedError
from geistmed.hub.models import load_config, quiet_transformers
from geistmed.hub.parts import Located

log = logging.getLogger(__name__)

# A vocabulary was built with capitals, or with accents, if more than this share of its words has
# them. One that was built without them may still list a few symbols that look like letters.
TELLING_SHARE = 0.01


def load_tokenizer(located: Located) -> Any:
    """Load the tokenizer of a model or tokenizer folder, as a class with no rules of its own.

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

    _keep_case_and_accents(backend, located)
    normalizer = backend.normalizer
    if normalizer is None:
        backend.normalizer = normalizers.NFC()
    elif '"NFC"' not in normalizer.__getstate__().decode():
        backend.normalizer = normalizers.Sequence([normalizers.NFC(), normalizer])
    # A RoBERTa has one token type, whatever kind of tokenizer it was trained with.
    has_model = (folder / "config.json").exists()
    if has_model and getattr(load_config(located), "type_vocab_size", 0) < 2:
        names = stock.model_input_names
        stock.model_input_names = [name for name in names if name != "token_type_ids"]
    return with_backend(stock, backend)


def with_backend(stock: Any, backend: Tokenizer) -> Any:
    """Wrap `backend` as a transformers tokenizer, with `stock`'s special tokens and inputs."""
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


def _keep_case_and_accents(backend: Tokenizer, located: Located) -> None:
    """Let a BERT vocabulary say whether to lower-case and to strip accents, where no file does.

    transformers does both by default, so a cased model would read ids that it was not trained on.
    """
    normalizer = backend.normalizer
    if not isinstance(normalizer, normalizers.BertNormalizer) or not normalizer.lowercase:
        return
    pieces = (token.removeprefix("##") for token in backend.get_vocab(with_added_tokens=False))
    words = [piece for piece in pieces if piece.isalpha()]

    def is_common(has_feature: Callable[[str], bool]) -> bool:
        return sum(map(has_feature, words)) > TELLING_SHARE * len(words)

    is_cased = is_common(lambda word: word != word.lower())
    config_file = located.folder / "tokenizer_config.json"
    stated = json.loads(config_file.read_bytes()) if config_file.exists() else {}
    if "do_lower_case" in stated or (located.folder / "tokenizer.json").exists():
        if is_cased:  # The model may have been trained that way, so its files are followed.
            log.warning(
                "The tokenizer of %s is set to lower-case text, though its vocabulary is cased. "
                "Unless the model was trained so, correct its tokenizer files.",
                located.name,
            )
        return
    if is_cased:
        normalizer.lowercase = False
        log.warning(
            "%s does not say whether to lower-case text. Its vocabulary is cased, so case is kept.",
            located.name,
        )
    elif stated.get("strip_accents") is None and is_common(_has_accent):
        normalizer.strip_accents = False
        log.warning(
            "%s does not say whether to strip accents. Its vocabulary has them, so they are kept.",
            located.name,
        )


def _has_accent(word: str) -> bool:
    return any(map(unicodedata.combining, unicodedata.normalize("NFD", word)))


def _load_stock(located: Located) -> Any:
    """Load the tokenizer as transformers does, with a short error if that fails."""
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
    """Warn if the tokenizer gives words with and without umlauts the same tokens."""
    if tokenizer.tokenize("Öl schön") == tokenizer.tokenize("Ol schon"):
        log.warning(
            "The tokenizer of %s cannot tell 'Öl' from 'Ol', or 'schön' from 'schon'.", name
        )
