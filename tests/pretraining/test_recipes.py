import importlib
import importlib.util
import sys
import types

import pytest
import torch
from torch.testing import assert_close

from geistmed import GeistmedError
from geistmed.pretraining.lamb import Lamb
from geistmed.pretraining.recipes import RECIPES, Recipe, default_batch_size, load_recipe
from geistmed.training.job import Schedule, parameter_groups
from geistmed.training.loop import rate_factor


@pytest.mark.parametrize("name", RECIPES)
def test_a_printed_recipe_reads_back(name, cli, tmp_path):
    (tmp_path / "a.toml").write_text(cli("recipe", name).stdout, "utf-8-sig", newline="\r\n")
    (tmp_path / "a.json").write_text(cli("recipe", name, "--json").stdout)
    assert load_recipe(tmp_path / "a.toml") == load_recipe(tmp_path / "a.json") == RECIPES[name]


def test_keys_may_be_typed_like_flags(tmp_path):
    (tmp_path / "a.toml").write_text('Batch-Size = 4e3\n\noptimizer = "LAMB"\nlr = "1e-4"')
    assert load_recipe(tmp_path / "a.toml") == Recipe(batch_size=4000, optimizer="lamb", lr=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rate = 1", "unknown key 'rate'"),
        ("lr = -1", "lr must be a number above 0"),
        ("steps = 1.5", "steps must be a whole number"),
        ("\nlr = 0,1", "line 2"),
        ("", "is empty"),
        ("format_version = 2", "Upgrade"),
    ],
)
def test_a_bad_recipe_is_named(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(GeistmedError, match=f"mine.toml.*{message}"):
        load_recipe(tmp_path / "mine.toml")


def test_warmup_scales_with_the_steps():
    assert RECIPES["geistbert"].with_steps(50).warmup_steps == 5
    assert RECIPES["medbert-phase1"].with_steps(7038).warmup_steps == 2000
    assert RECIPES["default"].with_steps(100).warmup_steps == 6


def test_a_small_corpus_gets_smaller_batches_unless_the_steps_are_given():
    sizes = {rows: default_batch_size(512, rows, None) for rows in (1, 9, 40, 900)}
    assert sizes == {1: 1, 9: 1, 40: 7, 900: 16}
    assert default_batch_size(512, 9, steps=1000) == 16
    assert default_batch_size(512, 0, None) == 16  # a stream
    assert default_batch_size(16_384, 900, None) == 1


@pytest.mark.parametrize("power", [0.5, 1.0])
def test_the_decay_is_that_of_transformers(power):
    from transformers import get_polynomial_decay_schedule_with_warmup

    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    stock = get_polynomial_decay_schedule_with_warmup(optimizer, 4, 20, 0, power).lr_lambdas[0]
    ours = [rate_factor(Schedule(20, 4, 1, 1, 1, power), step) for step in range(21)]
    assert ours == pytest.approx([0.25, 0.5, 0.75, 1, *map(stock, range(4, 21))])


def test_lamb_equals_timms(monkeypatch):
    spec = importlib.util.find_spec("timm")
    if spec is None:
        pytest.skip("timm is not installed")
    # Only its optimizers, since the package as a whole needs torchvision.
    package = types.ModuleType("timm_optim")
    package.__path__ = [f"{spec.submodule_search_locations[0]}/optim"]
    monkeypatch.setitem(sys.modules, "timm_optim", package)
    theirs = importlib.import_module("timm_optim.lamb").Lamb

    results = []
    for kind in (Lamb, theirs):
        torch.manual_seed(0)
        weights = [
            torch.nn.Parameter(x) for x in (torch.randn(5, 4), torch.zeros(3, 3), torch.randn(4))
        ]
        optimizer = kind(parameter_groups(weights, 0.05, 0.01), betas=(0.9, 0.999), eps=1e-6)
        for scale in (3, 0.01, 1, 0.1, 5):
            for weight in weights:
                weight.grad = scale * torch.randn_like(weight)
            if kind is Lamb:
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
        results.append(weights)
    assert_close(*results)
