import math

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from geistmed.modeling import tiles
from geistmed.modeling.overlap import Slots, Windows
from tests.modeling import reference
from tests.modeling.models import batch, build, config
from tests.modeling.test_attention import record

SEP = 50


@pytest.fixture(scope="module", params=["in tiles", "in tiles for many threads", "as on a GPU"])
def calls(request):
    with pytest.MonkeyPatch.context() as patch:
        if "GPU" in request.param:
            patch.setattr(tiles, "KERNEL", "one_that_torch_lacks")
        if "threads" in request.param:
            patch.setattr(tiles, "RUN_SLOTS", 40)
            patch.setattr(tiles, "MIN_KEYS", 5)
            patch.setattr(torch, "get_num_threads", lambda: 6)
        yield request.param


def gradients(model, outputs):
    names, weights = zip(*model.named_parameters(), strict=True)
    total = sum(x.sin().sum() for x in outputs)
    return dict(
        zip(names, torch.autograd.grad(total, weights, materialize_grads=True), strict=True)
    )


@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(0, 70), min_size=1, max_size=3).filter(any),
    window=st.sampled_from([(16, 4), (16, 0), (16, 6), (8, 2)]),
    far_heads=st.sampled_from([[[1], [0, 1]], [[1, 0], []], [[], []]]),
)
@example(lengths=[3, 17, 199, 0, 16, 26, 27], window=(16, 4), far_heads=[[1], [0, 1]])
def test_outputs_and_gradients_match_the_slow_twin(calls, lengths, window, far_heads):
    fields = {"attention_window": window[0], "window_overlap": window[1], "far_heads": far_heads}
    model, inputs = build("farsight", **fields).double(), batch(lengths, left=[len(lengths) - 1])
    ids, real = inputs["input_ids"], inputs["attention_mask"].bool()
    rows, types = real.any(1).nonzero()[:, 0], ids % 2
    twins = [reference.farsight(model, ids[r, real[r]], types[r, real[r]]) for r in rows]
    expected = torch.cat([x for x, _ in twins]), torch.stack([x for _, x in twins])
    for training in (False, True):
        with torch.set_grad_enabled(training):
            hidden, pooled = model(**inputs, token_type_ids=types, return_dict=False)
        assert_close((hidden[real], pooled[rows]), expected, rtol=1e-7, atol=1e-5)
        assert not hidden[~real].any()
    actual = gradients(model, (hidden[real], pooled[rows]))
    assert_close(actual, gradients(model, expected), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("separators", "before", "after"),
    [([4], 5, 1), ([4, 5], 6, 1), ([55], 1, 5), ([54, 55], 1, 6), ([30], 1, 1), ([4, 9], 1, 1)],
)
def test_the_short_text_of_a_pair_stands_in_every_window(separators, before, after):
    model = build("farsight", vocab_size=SEP + 1, sep_token_id=SEP).double()
    ids, types = batch([60])["input_ids"], (torch.arange(60) > separators[0]).long()
    ids[0, [*separators, -1]] = SEP
    expected, _ = reference.farsight(model, ids[0], types, before, after)
    assert_close(model(ids, token_type_ids=types[None])[0][0], expected, rtol=1e-7, atol=1e-5)


def test_no_tensor_grows_with_the_square_of_the_length(calls):
    sizes = {"position_period": 512, "full_attention_limit": 512, "attention_window": 512}
    model = build("farsight", max_position_embeddings=8192, **sizes)
    short, long = record(model, [1000, 600, 700]), record(model, [8192])
    assert long.largest < 8192**2 / 7  # with two far heads in a layer
    fused = [
        [call for call in recorded.calls if "flash_attention" in call] for recorded in (short, long)
    ]
    assert len(fused[0]) > 0
    assert (len(fused[0]) == len(fused[1])) == ("GPU" in calls)


@given(
    length=st.integers(2, 150),
    window=st.sampled_from([(16, 4), (16, 0), (16, 7), (8, 2)]),
    ends=st.sampled_from([(1, 1), (3, 1), (1, 3)]),
)
def test_the_tiles_cover_once_what_lies_outside_a_home_window(length, window, ends):
    windows = Windows(length + sum(ends), *window, ends)
    slots = Slots([windows], torch.device("cpu"))
    window_of = torch.repeat_interleave(torch.tensor(slots.sizes))
    holds = torch.zeros(len(slots.sizes), windows.length, dtype=torch.bool)
    holds[window_of, slots.token] = True
    covered = torch.zeros(2 * [windows.length], dtype=torch.long)
    for queries, keys in tiles.far_tiles(windows, 0, len(windows.sizes)):
        assert queries
        assert keys
        covered[queries.start : queries.stop, keys.start : keys.stop] += 1
    assert covered.equal((~holds[window_of[slots.home]]).long())


def test_in_bf16_it_stays_near_fp32(calls):
    model, inputs, results = build("farsight"), batch([90, 9, 41]), []
    for half in (True, False):
        with torch.autocast("cpu", enabled=half):
            hidden = model(**inputs).last_hidden_state
        by_name = gradients(model, [hidden])
        biases = [by_name[name] for name in by_name if "far_bias" in name]
        results.append((hidden, by_name["embeddings.word_embeddings.weight"], torch.cat(biases)))
    for rough, exact in zip(*results, strict=True):
        assert (rough - exact).norm() < 0.05 * exact.norm()


def test_the_biases_are_lowered_only_past_the_far_text_that_they_were_set_for():
    set_for, older = build("farsight", far_tokens=28), build("farsight", far_tokens=None)
    assert_close(set_for(**batch([44, 20]))[0], older(**batch([44, 20]))[0], atol=0, rtol=0)
    for layer in older.encoder.layer:
        layer.attention.self.far_bias.weight.data -= math.log(3)
    assert_close(set_for(**batch([16 + 3 * 28]))[0], older(**batch([16 + 3 * 28]))[0])


def test_the_default_positions_may_be_given():
    model, inputs = build("farsight"), batch([40, 9])
    assert_close(model(**inputs, position_ids=torch.arange(40)[None])[0], model(**inputs)[0])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"attention_window": 18}, "from 4 to the source's 16"),
        ({"attention_window": [8, 8]}, "one number"),
        ({"window_overlap": 8}, "less than half"),
        ({"far_heads": [[2], []]}, "far_heads"),
        ({"far_heads": [[0, 0], []]}, "far_heads"),
        ({"far_heads": [[0]]}, "far_heads"),
        ({"far_tokens": 0}, "at least 1"),
    ],
)
def test_a_config_that_cannot_work_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        config("farsight", **fields)
