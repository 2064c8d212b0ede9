from copy import deepcopy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from transformers import BertConfig, BertForTokenClassification

from geistmed.training import cpu_tuning
from geistmed.training.cpu_tuning import attention, dropout, faster_bf16_layers


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    queries=st.integers(1, 9),
    keys=st.integers(1, 9),
    mask_kind=st.sampled_from(["none", "bool", "additive", "causal"]),
    scale=st.sampled_from([None, 1.0]),
)
def test_attention_gives_the_results_and_gradients_of_torch(queries, keys, mask_kind, scale):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, count, 4, requires_grad=True) for count in (queries, keys, keys)]
    allowed = torch.rand(2, 1, queries, keys) < 0.5
    allowed[..., 0] = True
    options = {
        "none": {},
        "bool": {"attn_mask": allowed},
        "additive": {"attn_mask": torch.randn(allowed.shape).masked_fill(~allowed, -torch.inf)},
        "causal": {"is_causal": True},
    }[mask_kind]
    results = []
    for attend in (attention, functional.scaled_dot_product_attention):
        context = attend(*inputs, scale=scale, **options)
        results.append([context, *torch.autograd.grad(context.square().sum(), inputs)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_query_without_any_key_stays_finite_in_bf16():
    tokens = torch.randn(1, 1, 3, 4).bfloat16()
    nothing = torch.full((1, 1, 3, 3), torch.finfo(torch.float32).min)
    assert attention(tokens, tokens, tokens, nothing).isfinite().all()


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(50_001, 5), share)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    # Each random number decides four neighbours, and each of its quarters must be fair.
    by_quarter = (dropped.flatten()[:-1].view(-1, 4) == 0).float().mean(0)
    assert by_quarter.tolist() == pytest.approx([share] * 4, abs=0.01)
    assert (dropout(torch.ones(9), share, training=False) == 1).all()


def tagger(dropout_share):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    shares = {"hidden_dropout_prob": dropout_share, "attention_probs_dropout_prob": dropout_share}
    config = BertConfig(vocab_size=50, num_hidden_layers=2, **sizes, **shares)
    return BertForTokenClassification(config).train()


def gradients(model):
    torch.manual_seed(1)
    input_ids, mask = torch.randint(50, (2, 20)), torch.ones(2, 20)
    mask[0, 12:] = 0
    model(input_ids=input_ids, attention_mask=mask).logits.square().mean().backward()
    return {name: weight.grad for name, weight in model.named_parameters()}


def test_a_model_gets_the_gradients_of_stock_transformers():
    ours = tagger(0.0)
    with faster_bf16_layers(ours):
        torch.testing.assert_close(gradients(ours), gradients(tagger(0.0)))


def test_recomputed_layers_drop_the_same_values():
    model = tagger(0.3)
    recomputed = deepcopy(model)
    recomputed.gradient_checkpointing_enable({"use_reentrant": False})
    with faster_bf16_layers(model), faster_bf16_layers(recomputed):
        torch.testing.assert_close(gradients(recomputed), gradients(model))


def test_only_training_inside_the_context_is_changed(monkeypatch):
    calls = []

    def counted(*args, **kwargs):
        calls.append(1)
        return attention(*args, **kwargs)

    monkeypatch.setitem(cpu_tuning.REPLACEMENTS, functional.scaled_dot_product_attention, counted)
    model = tagger(0.1)
    with faster_bf16_layers(model):
        gradients(model)
        assert len(calls) == 2
        gradients(model.eval())
    gradients(model.train())
    assert len(calls) == 2
