"""What is there for a GPU, as far as a CPU can check it."""

from torch.nn.attention import SDPBackend, sdpa_kernel

from geistmed.modeling import layouts, tiles
from tests.modeling.models import batch, build, every_family


@every_family
def test_masks_are_aligned_or_left_out(family, monkeypatch):
    masks, stock = [], layouts.scaled_dot_product_attention

    def record(*inputs, **options):
        masks.append(inputs[3])
        return stock(*inputs, **options)

    monkeypatch.setattr(layouts, "scaled_dot_product_attention", record)
    monkeypatch.setattr(tiles, "KERNEL", "one_that_torch_lacks")
    model = build(family)
    model(**batch([151, 9, 5, 37]))
    masks[:] = [mask for mask in masks if mask is not None]
    assert masks
    assert all(step % 8 == 0 for mask in masks for step in mask.stride()[:-1])
    masks.clear()
    model(**batch([16, 16]))
    assert masks == [None, None]  # as FlashAttention needs it


def test_cudnn_is_left_out_and_the_users_choice_of_kernels_holds():
    assert SDPBackend.CUDNN_ATTENTION not in layouts.kernels_without_cudnn()
    with sdpa_kernel([SDPBackend.MATH, SDPBackend.CUDNN_ATTENTION]):
        assert layouts.kernels_without_cudnn() == [SDPBackend.MATH]
