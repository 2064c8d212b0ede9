import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

# Tiny models gain nothing from threads, and the tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# They expect a CPU's fp32 and its repeatable results. `benchmarks.gpu` checks a GPU.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["GEISTMED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _signals_as_in_a_terminal():
    """A job in the background ignores SIGINT, and one under `nohup` SIGHUP."""
    earlier = {signal.SIGINT: signal.signal(signal.SIGINT, signal.default_int_handler)}
    if hasattr(signal, "SIGHUP"):
        earlier[signal.SIGHUP] = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    for number, handler in earlier.items():
        signal.signal(number, handler)


@pytest.fixture(autouse=True)
def _no_shipped_weights(request, monkeypatch, tmp_path_factory):
    """They need their source, and only the tests that are marked for it download a model."""
    if not any(map(request.node.get_closest_marker, ("shipped", "real"))):
        nowhere = tmp_path_factory.getbasetemp() / "nowhere"
        monkeypatch.setattr("geistmed.hub.ready.SHIPPED", nowhere)


@pytest.fixture(scope="session")
def tiny_shipped(tmp_path_factory):
    """A folder of ready models as the package has it, made by their recipes from a tiny source."""
    import geistmed
    from scripts.ship import ship
    from tests import tiny
    from tests.clinical.deidentification.helpers import shorten_builds

    folder = tmp_path_factory.mktemp("shipped")
    source = tiny.save_source(folder / "source", max_position_embeddings=128)
    with pytest.MonkeyPatch.context() as monkeypatch:
        shorten_builds(monkeypatch)
        for name in ("deid", "findings"):
            built = geistmed.build(geistmed.BuildSettings(name, folder / "built" / name, source))
            ship(built.out, folder / "models" / name, str(source))
    return folder / "models"


@pytest.fixture
def tiny_ready(_no_shipped_weights, tiny_shipped, monkeypatch):
    """Put tiny models in the place of the ready ones. They have learned nothing."""
    monkeypatch.setattr("geistmed.hub.ready.SHIPPED", tiny_shipped)


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are not part of the project."""
    folder = Path(os.environ.get("GEISTMED_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent")
    return folder


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """The folder of a tiny stock BERT that reads 32 tokens. Do not change it."""
    from tests import tiny

    return tiny.save_source(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def longformer(bert, tmp_path_factory):
    """The folder of its conversion, which reads 256 tokens. Do not change it."""
    import geistmed

    out = tmp_path_factory.mktemp("longformer")
    return geistmed.convert(geistmed.ConvertSettings(bert, out, "longformer", 256)).out


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.code == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys):
    """Run the command in this process. An exception that would be a traceback fails the test."""
    from geistmed.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return run
