import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import geistmed
from tests import tiny
from tests.modeling.models import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sentence_transformer_reads_the_full_length(bert, tmp_path, family):
    heads = {"far_heads": 0} if family == "farsight" else {}
    out = geistmed.convert(geistmed.ConvertSettings(bert, tmp_path / "out", family, **heads)).out
    model, text = SentenceTransformer(str(out), device="cpu"), tiny.text(450)
    inputs = transformers.AutoTokenizer.from_pretrained(out)(text, return_tensors="pt")
    assert 6000 < inputs.input_ids.shape[1] < model.max_seq_length == 8192
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(out)(**inputs)[0][0].mean(0)
    np.testing.assert_allclose(model.encode([text, "Die Wunde"])[0], expected, atol=1e-5)
