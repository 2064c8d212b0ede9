"""What is there for a GPU, as far as a CPU can check it."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from geistmed.modeling import flex, layouts, tiles
from tests.modeling import reference
from tests.modeling.models import batch, build, every_family


@every_family
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_matches_the_slow_twins(family, monkeypatch):
    model, inputs = build(family), batch([150, 9, 0, 37], left=[3])
    model.set_attn_implementation("flex_attention")
    calls, kernel = [], flex.Flex.__call__
    monkeypatch.setattr(flex.Flex, "__call__", lambda *x: calls.append(None) or kernel(*x))
    ids, real = inputs["input_ids"], inputs["attention_mask"].bool()
    is_global = ids % 17 == 0
    with torch.no_grad():
        hidden = model(**inputs, global_attention_mask=is_global).last_hidden_state
        for row in (0, 1, 3):
            own = ids[row, real[row]]
            if family == "farsight":
                expected = reference.farsight(model, own, 0 * own)[0]
            else:
                expected = reference.encode(model, own, is_global[row, real[row]])
            assert_close(hidden[row, real[row]], expected, rtol=1e-4, atol=1e-4)
    assert len(calls) >= model.config.num_hidden_layers


@every_family
def test_flex_attention_is_no_default_and_masks_are_aligned(family, monkeypatch):
    masks, stock = [], layouts.scaled_dot_product_attention

    def record(*inputs, **options):
        masks.append(inputs[3])
        return stock(*inputs, **options)

    monkeypatch.setattr(layouts, "scaled_dot_product_attention", record)
    monkeypatch.setattr(tiles, "KERNEL", "one_that_torch_lacks")
    model = build(family)
    model(**batch([151, 9, 5, 37]))
    assert not flex.uses_flex(model.config)
    assert masks
    assert all(step % 8 == 0 for mask in masks for step in mask.stride()[:-1])
    masks.clear()
    model(**batch([16, 16]))
    assert masks == [None, None]  # as FlashAttention needs it


def test_cudnn_is_left_out_and_the_users_choice_of_kernels_holds():
    assert SDPBackend.CUDNN_ATTENTION not in layouts.kernels_without_cudnn()
    with sdpa_kernel([SDPBackend.MATH, SDPBackend.CUDNN_ATTENTION]):
        assert layouts.kernels_without_cudnn() == [SDPBackend.MATH]
