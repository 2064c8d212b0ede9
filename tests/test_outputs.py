"""Every command that writes treats the user's files alike."""

import errno
import json
import os
import resource
import shutil
import signal
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest
import transformers

from geistmed import claims, outputs
from geistmed.cards.history import History
from geistmed.training.checkpoints import MARKER
from tests import tiny
from tests.finetuning import toy

TUNE = "model --task ner --train in/data.jsonl --dev in/data.jsonl --epochs 1 --batch-size 6"
FOLDERS = {
    "convert": "convert model OUT --to longformer",
    "export": "export model OUT",
    "tokenizer train": "tokenizer train in --min-word-count 1 --out OUT",
    "tokenizer extend": "tokenizer extend model in --min-word-count 1 --out OUT",
    "pretrain": "pretrain model in --steps 2 --batch-size 1 --out OUT",
    "finetune": f"finetune {TUNE} --out OUT",
    "seeds": f"finetune {TUNE} --seeds 2 --out OUT",
    "search": f"search {TUNE} --trials 1 --out OUT",
    "baseline": "baseline --task multilabel --train coded.jsonl --out OUT",
}
FILES = {
    "predict": ("predict model in --out OUT", "out.jsonl"),
    "inspect": ("inspect in --out OUT", "out.jsonl"),
    "evaluate": ("evaluate model in --report OUT", "out.html"),
    "fertility": ("fertility in --tokenizer model --plot OUT", "out.svg"),
    "clean": ("corpus clean in --min-length 0 --out OUT", "out.jsonl"),
    "dedup": ("corpus dedup in --out OUT", "out.jsonl"),
    "pairs": ("corpus dedup in --out /dev/null --pairs OUT", "out.csv"),
    "anonymize": ("corpus anonymize in --patterns-only --out OUT", "out.jsonl"),
    "review": ("corpus anonymize in --patterns-only --out /dev/null --review OUT", "out.csv"),
}
ALL = {name: (command, "out") for name, command in FOLDERS.items()} | FILES
TRAININGS = ["pretrain", "finetune", "seeds", "search"]
STORED = Path(__file__).parent / "stored" / "1"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder, scratch = tmp_path_factory.mktemp("desk"), tmp_path_factory.mktemp("scratch")
    (folder / "in").mkdir()
    data = toy.write(folder / "in", "ner", "data", 12)
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    tiny.write_jsonl(data, [row | {"text": row["text"] + " Hb am 3.4.2024"} for row in rows])
    tiny.write_jsonl(folder / "coded.jsonl", [{"text": "Knie", "labels": ["M17"]}] * 3)
    toy.train(toy.long_source(scratch), "ner", folder, "model", train=data)
    return folder


@pytest.fixture
def run(desk, cli, tmp_path, monkeypatch):
    """Run a command in a copy of the desk."""
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))

    def run(name, *options, out=None):
        command, usual = ALL[name]
        return cli(*command.replace("OUT", out or usual).split(), *options)

    return run


def snapshot(folder="."):
    return {x: x.is_file() and x.read_bytes() for x in Path(folder).rglob("*")}


def mode(file):
    return stat.S_IMODE(Path(file).stat().st_mode)


def refused(outcome, message):
    assert outcome.code == 1
    assert message in outcome.stderr


@pytest.mark.parametrize("name", FOLDERS)
def test_overwrite_takes_only_what_geistmed_wrote(run, name):
    names = "model-2023.safetensors pytorch_model.bin search.json.txt adapter/notes.txt"
    names += " checkpoint-500/optimizer.pt unfinished-runs/notes.txt perplexity.png tokenizer.json"
    for file in (Path("out", one) for one in names.split()):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"mine: {file}")
    assert run(name, "--overwrite").code == 0
    record = History.read(Path("out"))
    for one in names.split():
        moved = ".old" if one in record.files else ""
        assert Path("out", one + moved).read_text() == f"mine: out/{one}"
    assert len({mode(Path("out", one)) for one in record.files}) == 1
    assert not list(Path("out").rglob(".*"))


def test_overwrite_removes_an_earlier_models_parts_and_keeps_modes_and_the_users_text(run):
    assert run("search", "--lora").code == 0
    Path("out/model.safetensors").chmod(0o600)
    Path("out/README.md").write_text(Path("out/README.md").read_text() + "\nStation 7\n")
    assert run("finetune", "--overwrite").code == 0
    assert outputs.file_names(Path("out")) == History.read(Path("out")).files
    assert not Path("out/adapter").exists()
    assert mode("out/model.safetensors") == 0o600
    assert "Station 7" in Path("out/README.md").read_text()


def test_overwrite_knows_the_files_of_the_first_release(run):
    assert run("pretrain", "--lora").code == 0
    stored = json.loads(Path("out/geistmed.json").read_text())
    del stored["files"]
    Path("out/geistmed.json").write_text(json.dumps(stored))
    assert run("export", "--overwrite").code == 0
    assert outputs.file_names(Path("out")) == History.read(Path("out")).files


def test_a_record_cannot_lead_out_of_its_folder(run):
    assert run("convert").code == 0
    record = History.read(Path("out"))
    record.files += ["../in/data.jsonl", str(Path("model/config.json").absolute())]
    record.write(Path("out"))
    before = snapshot("in") | snapshot("model")
    assert run("convert", "--overwrite").code == 0
    assert snapshot("in") | snapshot("model") == before


@pytest.mark.parametrize("name", TRAININGS)
def test_resume_leaves_a_plain_trainers_checkpoints(run, name):
    shutil.copytree("model", "out/checkpoint-2")
    before = snapshot()
    refused(run(name, "--resume"), "not geistmed's")
    assert snapshot() == before


@pytest.mark.parametrize("name", ALL)
def test_a_second_run_with_the_same_output_is_refused(run, name):
    before = snapshot()
    with claims.claiming():
        out = ALL[name][1]
        claims.claim_file(out) if name in FILES else claims.claim_folder(out, False)
        refused(run(name, *["--overwrite"] * (name in FOLDERS)), "Another geistmed run")
    assert snapshot() == before


@pytest.mark.parametrize("name", ALL)
def test_an_output_among_the_inputs_is_refused(run, name):
    before, reads = snapshot(), ALL[name][0].split()
    if "in" in reads:
        refused(run(name, out=f"in/new/{ALL[name][1]}"), "in an input folder")
    if name in FILES:
        refused(run(name, out="model/config.json"), "model")
    elif "model" in reads:
        refused(run(name, out="model/new"), "in an input folder")
        refused(run(name, "--overwrite", out="model"), "also an input")
    assert snapshot() == before


@pytest.mark.parametrize("name", FILES)
def test_a_link_is_followed_a_mode_is_kept_and_scratch_goes(run, name):
    target = Path("safe", ALL[name][1])
    target.parent.mkdir()
    target.write_text("old")
    target.chmod(0o600)
    Path(target.name).symlink_to(target)
    target.with_name(f".{target.name}.partial").write_text("of a killed run")
    assert run(name).code == 0
    assert Path(target.name).is_symlink()
    assert target.read_bytes() != b"old"
    assert mode(target) == 0o600
    assert list(target.parent.iterdir()) == [target]


def test_a_card_keeps_its_mode(run, cli):
    Path("model/README.md").chmod(0o600)
    assert cli("card", "model", "--license", "mit").code == 0
    assert mode("model/README.md") == 0o600


@pytest.mark.parametrize("name", FILES)
def test_sigterm_leaves_no_scratch(run, name, monkeypatch):
    before = snapshot()
    monkeypatch.setattr(Path, "replace", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run(name).code == 143
    assert snapshot() == before


@pytest.mark.parametrize("name", TRAININGS)
def test_sigterm_during_the_last_save_loses_nothing(run, name, monkeypatch):
    save = transformers.PreTrainedModel.save_pretrained

    def disturbed(model, folder, **options):
        if outputs.STAGING in Path(folder).parts:  # and not in a checkpoint
            signal.raise_signal(signal.SIGTERM)
        save(model, folder, **options)

    monkeypatch.setattr(transformers.PreTrainedModel, "save_pretrained", disturbed)
    assert run(name).code == 0
    assert outputs.file_names(Path("out")) == History.read(Path("out")).files


@contextmanager
def room_for(size):
    """The system refuses to make a file larger, so each library fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("name", "options"), [(name, ()) for name in ALL] + [("pretrain", ("--save-every", 1))]
)
def test_a_full_disk_is_named(run, name, options):
    before = snapshot()
    with room_for(20 if name in FILES else 3000):
        outcome = run(name, *options)
    assert outcome.code == 1
    assert "disk space" in outcome.stderr or os.strerror(errno.EFBIG) in outcome.stderr
    assert snapshot() == before or name in TRAININGS
    assert not Path("out/config.json").exists()


def cut_short(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize("part", ["model.safetensors", "optimizer.pt", MARKER])
@pytest.mark.parametrize("name", ["pretrain", "search"])
def test_a_truncated_checkpoint_is_named(cli, name, part, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    cut_short(next(Path(name).rglob(f"checkpoint-*/{part}")))
    command = json.loads(Path("commands.json").read_text())[name]
    refused(cli(*command.split(), "--resume"), f"{part} is damaged")


def test_the_checkpoint_before_a_truncated_one_serves(run, cli, monkeypatch):
    options = ("--steps", 3, "--save-every", 1)
    with monkeypatch.context() as patch:
        patch.setattr("geistmed.pretraining.pretrain.remove_checkpoints", lambda _: None)
        assert run("pretrain", *options).code == 0
    whole = Path("out/model.safetensors").read_bytes()
    assert mode("out/checkpoint-2/model.safetensors") == mode("out/checkpoint-2/config.json")
    cut_short(Path("out/checkpoint-3/model.safetensors"))
    Path("out/checkpoint-2/notes.txt").write_text("mine")
    assert "The checkpoint before it" in run("pretrain", *options, "--resume").stderr
    assert Path("out/model.safetensors").read_bytes() == whole
    assert list(Path("out").glob("checkpoint-*/*")) == [Path("out/checkpoint-2/notes.txt")]


def test_truncated_weights_are_neither_pushed_nor_loaded(run, cli):
    cut_short(Path("model/model.safetensors"))
    refused(cli("push", "model", "ada/letters", "--dry-run"), "model.safetensors is damaged")
    refused(run("predict"), "do not load")
