"""The manual's code and commands run, with tiny models in place of the real ones."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import geistmed
from geistmed.cli.app import app
from geistmed.clinical.ready_models import marks
from scripts import reference
from tests import tiny
from tests.clinical.deidentification.helpers import shorten_builds
from tests.finetuning import toy

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(bash|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PROGRAM = typer.main.get_command(app)


def page_id(page):
    return page.relative_to(ROOT).as_posix()


every_page = pytest.mark.parametrize("page", PAGES, ids=page_id)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The files that the manual takes for granted."""
    folder = tmp_path_factory.mktemp("desk")
    shortest = sorted(geistmed.example_letters(), key=lambda letter: len(letter.text))
    long_enough = [letter for letter in shortest if len(letter.text) > 700]  # to calibrate on
    letters, unlabelled = [*shortest[100:108], *long_enough[:10]], long_enough[10:14]
    for name, part in {"train": letters[:12], "dev": letters[12:15], "test": letters[15:]}.items():
        tiny.write_jsonl(folder / f"{name}.jsonl", [letter.to_dict() for letter in part])
    (folder / "corpus.txt").write_text("\n\n".join(tiny.text(9, n) for n in range(60)), "utf-8")
    tiny.write_jsonl(folder / "corpus.jsonl", [{"text": tiny.text(9, n)} for n in range(60)])
    (folder / "letters").mkdir()
    for letter in letters[:12] + unlabelled:
        (folder / "letters" / f"{letter.id}.txt").write_text(letter.text, "utf-8")
    (folder / "annotated").mkdir()
    for number in range(4):
        (folder / "annotated" / f"{number}.txt").write_text(
            f"Keine Fraktur, aber Übelkeit {number}.", "utf-8"
        )
        marks = "T1\tDiagnose 6 13\tFraktur\nA1\tNegated T1\nT2\tDiagnose 20 28\tÜbelkeit\n"
        (folder / "annotated" / f"{number}.ann").write_text(marks, "utf-8")
    for name in ("train", "test"):
        toy.write(folder, "multilabel", f"coded-{name}", 20)
    (folder / "visits.csv").write_text(
        "patient,text\n7,Frau Berg kam am 3.4.2024 zu uns.\n", "utf-8"
    )
    (folder / "patients.csv").write_text("patient,name\n7,Anna Berg\n", "utf-8")
    # A folder goes before a Hub id of the same name.
    source = tiny.save_source(
        folder / "deepset" / "gbert-base", max_position_embeddings=512, num_hidden_layers=2
    )
    long = geistmed.convert(
        geistmed.ConvertSettings(source, folder / "long-model", "longformer")
    ).out
    geistmed.finetune(
        geistmed.FinetuneSettings(
            long, "ner", folder / "train.jsonl", folder / "tagger", epochs=2, lr=3e-3
        )
    )
    return folder


@pytest.fixture
def short_runs(monkeypatch, tiny_ready):
    """The pages show real runs. Here each takes a few steps."""
    limits = {
        geistmed.FinetuneSettings: {"epochs": 1},
        geistmed.DistillSettings: {"epochs": 1},
        geistmed.PretrainSettings: {"steps": 2, "batch_size": 2},
    }
    for settings, fields in limits.items():

        def shortened(self, check=settings.__post_init__, fields=fields):
            if getattr(self, "model", True):  # a baseline has no model, and takes no epochs
                vars(self).update(fields)
            if getattr(self, "layers", None):
                vars(self).update(layers=1)  # the tiny source has two
            check(self)

        monkeypatch.setattr(settings, "__post_init__", shortened)
    monkeypatch.setattr("geistmed.finetuning.search.TRIALS", 2)
    shortest = sorted(marks.marked_letters(), key=lambda letter: len(letter[1]))[:40]
    monkeypatch.setattr(marks, "marked_letters", lambda: iter(shortest))
    shorten_builds(monkeypatch)


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


def parse(words):
    """Check a geistmed command, alone or behind a launcher, against the real options."""
    if words[0] != "geistmed" and "-m geistmed " not in " ".join(words):
        return
    command, arguments = PROGRAM, words[words.index("geistmed") + 1 :]
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context(command.name, arguments)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=page_id,
)
def test_the_blocks_run_in_order(page, desk, short_runs, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    names = {"__name__": "__main__"}
    for not_run, language, block in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            code = compile(block, page.name, "exec")
            if not not_run:
                exec(code, names)
            continue
        for words in commands(block):
            if not_run:
                parse(words)
                continue
            assert words[0] == "geistmed", "mark this block as not run"
            target = words[-1] if words[-2] == ">" else None
            outcome = cli(*words[1 : -2 if target else None])
            assert outcome.code == 0, (words, outcome.stderr)
            if target:
                Path(target).write_text(outcome.stdout, "utf-8")


@every_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]


def test_the_command_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.reference(), "run scripts/reference.py"
