from copy import deepcopy

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import BertConfig, BertForTokenClassification

from geistmed.training.lora import add_lora
from geistmed.training.selective_backprop import sample_rows, skipping_zero_gradients


def tagger():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    return BertForTokenClassification(BertConfig(vocab_size=50, num_hidden_layers=2, **sizes))


def gradients(model, kept_rows, half=False):
    """Returns the gradients for a padded batch of four rows, and the backward pass's FLOPs."""
    torch.manual_seed(1)
    input_ids, mask = torch.randint(50, (4, 20)), torch.ones(4, 20)
    mask[0, 12:] = 0
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        logits = model.train()(input_ids=input_ids, attention_mask=mask).logits.float()
    loss = (logits.square().sum(-1) * mask)[kept_rows].sum()
    with FlopCounterMode(display=False) as counter:
        loss.backward()
    found = {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}
    return found, counter.get_flop_counts()["Global"][torch.ops.aten.mm]


@pytest.mark.parametrize("kept_rows", [[0, 1, 2, 3], [0, 2], []])
@pytest.mark.parametrize("way", ["plain", "bf16", "lora", "recomputed"])
def test_skipping_gives_the_gradients_of_stock_torch(way, kept_rows):
    stock = add_lora(tagger()) if way == "lora" else tagger()
    if way == "recomputed":
        stock.gradient_checkpointing_enable({"use_reentrant": False})
    ours = deepcopy(stock)
    expected, _ = gradients(stock, kept_rows, way == "bf16")
    with skipping_zero_gradients(ours):
        found, _ = gradients(ours, kept_rows, way == "bf16")
    tolerance = 2e-2 if way == "bf16" else 1e-5
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def test_only_tokens_with_a_gradient_are_multiplied_and_only_meanwhile():
    model = tagger()
    with skipping_zero_gradients(model):
        _, skipping = gradients(model, [0, 2])
    _, afterwards = gradients(model, [0, 2])
    assert skipping / afterwards == (12 + 20) / 80


def test_a_model_may_write_into_a_linear_maps_result():
    layer, inputs = torch.nn.Linear(4, 3), torch.ones(2, 5, 4)
    with skipping_zero_gradients(layer):
        layer(inputs).div_(2).sum().backward()
    assert (layer.weight.grad == 5).all()


def test_sampling_keeps_hard_rows_and_the_expected_gradient():
    torch.manual_seed(0)
    total, sizes = torch.tensor(50), torch.tensor([3.0, 1.01, 0.5, 0.1, 0.0])
    gradient = torch.randn(5, 6, 3)
    gradient *= (sizes / total / gradient.abs().sum((1, 2)))[:, None, None]
    draws = sample_rows(gradient.repeat(20_000, 1, 1), total).unflatten(0, (-1, 5))
    assert (draws[:, :2] == gradient[:2]).all()
    kept = draws.flatten(2).any(2).float().mean(0)
    torch.testing.assert_close(kept, sizes.clamp(max=1), rtol=0.06, atol=0)
    torch.testing.assert_close(draws.mean(0), gradient, rtol=0.06, atol=0)


def test_sampling_hides_no_divergence():
    assert sample_rows(torch.full((2, 3, 4), torch.nan), torch.tensor(1)).isnan().all()
