"""Tiny models of every family, with no weight left at zero."""

import pytest
import torch
import transformers

import geistmed  # noqa: F401

FAMILIES = ("farsight", "longformer", "nystromformer")
every_family = pytest.mark.parametrize("family", FAMILIES)
sliding_families = pytest.mark.parametrize("family", FAMILIES[1:])


def config(family, **fields):
    defaults = {
        "vocab_size": 50,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 24,
        "hidden_dropout_prob": 0.0,
        "max_position_embeddings": 200,
        "position_period": 16,
        "full_attention_limit": 16,
        "attention_window": 8,
    }
    if family == "nystromformer":
        defaults |= {"num_landmarks": 4, "conv_kernel_size": 5}
    if family == "farsight":
        far_heads = [[1], [0, 1]][: fields.get("num_hidden_layers", 2)]
        defaults |= {"attention_window": 16, "far_heads": far_heads, "far_tokens": 28}
    return transformers.AutoConfig.for_model(f"geistmed-{family}", **defaults | fields)


def build(family, auto_class="AutoModel", **fields):
    torch.manual_seed(0)
    model = getattr(transformers, auto_class).from_config(config(family, **fields))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
        if model.config.tiles_positions:
            model.base_model.embeddings.position_offsets.weight[0] = 0
    return model.eval()


def batch(lengths, left=()):
    """Random rows, padded on the right, or on the left for the rows in `left`."""
    width = max(*lengths, 1)
    generator = torch.Generator().manual_seed(sum(lengths))
    ids = torch.randint(1, 50, (len(lengths), width), generator=generator)
    mask = torch.arange(width) < torch.tensor(lengths)[:, None]
    for row in left:
        mask[row] = mask[row].flip(0)
    return {"input_ids": ids * mask, "attention_mask": mask.long()}
