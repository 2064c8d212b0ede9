import shutil

import pytest

from tests.cards.support import hub_fixture  # noqa: F401


@pytest.fixture
def model(longformer, tmp_path):
    """A converted model that a test may change."""
    return shutil.copytree(longformer, tmp_path / "model")
