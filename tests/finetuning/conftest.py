import gc
from functools import cache

import pytest


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """`Trainer` collects garbage in every run, which costs more than training a tiny model."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """The folder of a tiny model of a family, on which the toy problems can be learned."""
    from tests.finetuning import toy

    @cache
    def build(family="longformer"):
        folder = tmp_path_factory.mktemp(family)
        is_stock = family in ("bert", "roberta")
        return toy.source(folder, family) if is_stock else toy.long_source(folder, family)

    return build


@pytest.fixture(scope="session")
def learned(start, tmp_path_factory):
    """The result of learning a task's toy problem. The data lies beside `out`. Change neither."""
    from tests.finetuning import toy

    @cache
    def build(task, lora):
        return toy.learn(start(), task, tmp_path_factory.mktemp(task), lora=lora)

    return lambda task, lora=False: build(task, lora)
