"""A narrow network on a wide model's word vectors.

It is a stock ConvBERT: half of its attention heads are convolutions, which suits a tagger that has
to learn from little text. With three layers of width 192, it has a million weights of its own.
"""

from pathlib import Path
from typing import Any

import transformers

from geistmed.cards.history import History
from geistmed.errors import GeistmedError
from geistmed.hub.models import load_config, load_model, mend
from geistmed.hub.parts import Located, task_settings
from geistmed.hub.saving import save_model
from geistmed.hub.tokenizer import load_tokenizer

LAYERS, KERNEL, HEAD_SIZE = 3, 7, 32
_OF_THE_HEAD = ("id2label", "label2id", "problem_type", "finetuning_task")


def check_width(width: int) -> None:
    """Refuse a width that does not divide into pairs of heads."""
    if width < 1 or width % (2 * HEAD_SIZE):
        raise GeistmedError(f"--width must be a multiple of {2 * HEAD_SIZE}, such as 192.")


def narrow_network(wide: Any, auto_class: str, width: int, layers: int, length: int) -> Any:
    """Make an untrained network with the wide one's frozen word vectors, and with its labels."""
    vectors, settings = wide.get_input_embeddings().weight, wide.config.to_dict()
    config = transformers.ConvBertConfig(
        vocab_size=vectors.shape[0],
        embedding_size=vectors.shape[1],
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // HEAD_SIZE,
        conv_kernel_size=KERNEL,
        max_position_embeddings=length,
        attention_probs_dropout_prob=0.0,
        type_vocab_size=settings.get("type_vocab_size") or 1,
        pad_token_id=settings.get("pad_token_id") or 0,
        **{name: settings[name] for name in _OF_THE_HEAD if name in settings},
        **task_settings(settings),
    )
    network = getattr(transformers, auto_class).from_config(config)
    network.get_input_embeddings().requires_grad_(False).weight.copy_(vectors.detach())
    mend(network)
    return network


def save_narrow_encoder(
    source: Located, folder: Path, width: int, layers: int, length: int, seed: int
) -> None:
    """Write an untrained narrow encoder, which `finetune` takes like any other model."""
    wide, _ = load_model(source, load_config(source), "AutoModel")
    transformers.set_seed(seed)
    network = narrow_network(wide, "AutoModel", width, layers, length)
    history = History.inherit(source.folder, source.hub_id, source.revision)
    save_model(folder, network, load_tokenizer(source), history)
