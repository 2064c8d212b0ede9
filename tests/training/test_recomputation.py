import transformers

from geistmed.training.loop import Recomputation
from tests.modeling.models import batch


def test_only_a_pass_that_does_not_fit_is_recomputed(longformer):
    model, runs = transformers.AutoModel.from_pretrained(longformer).train(), []
    model.encoder.layer[0].attention.register_forward_pre_hook(lambda *_: runs.append(1))
    recomputation, counts = Recomputation(model, 50, 200), []
    for length in (40, 200, 50):
        recomputation.prepare(length)
        model(**batch([length]))[0].sum().backward()
        counts.append(len(runs))
    assert counts == [1, 3, 4]
