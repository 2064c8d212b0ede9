"""What the user wrote into the card survives."""

import pytest
from huggingface_hub import metadata_load
from hypothesis import given
from hypothesis import strategies as st

from geistmed.cards.readme import Readme


def edit(file, *pairs):
    text = file.read_text("utf-8")
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new, 1)
    file.write_text(text, "utf-8")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_additions_changes_and_deletions_survive(cli, model, encoding, newline):
    file = model / "README.md"
    deleted = next(line for line in file.read_text().splitlines() if "Devlin" in line)
    edit(
        file,
        ("## Use\n", "Für Arztbriefe.\n\n## Use\n"),
        ("## Limits\n\n", "## Grenzen\n\n- Nicht für Kinder.\n"),
        (deleted + "\n", ""),
        (
            "tags:\n- geistmed\n",
            "extra_gated_prompt: Bitte fragen\ntags:\n- geistmed\n- radiology\n",
        ),
        ("pipeline_tag: fill-mask\n", ""),
    )
    text = file.read_text("utf-8") + "\n## Kontakt\n\nStation 7\n"
    file.write_text(text, encoding, newline=newline)

    for options in (("--license", "mit"), ("--repo-id", "ada/long"), ()):
        assert cli("card", model, *options).stderr == ""
        text = file.read_text("utf-8")
        for own in ("Für Arztbriefe.\n\n## Use", "## Grenzen\n\n- Nicht für", "## Kontakt\n\nSta"):
            assert text.count(own) == 1
        assert "Devlin" not in text
        assert "## Limits" not in text
    assert "Licence: mit." in text
    assert "MODEL" not in text
    assert metadata_load(file) == {
        "library_name": "transformers",
        "license": "mit",
        "tags": ["geistmed", "radiology", "longformer"],
        "extra_gated_prompt": "Bitte fragen",
    }


def test_a_line_that_both_changed_is_kept_twice_with_a_warning(cli, model):
    edit(model / "README.md", ("No licence is stated for it.", "Ask us for the licence."))
    assert "Check it: Licence: mit." in cli("card", model, "--license", "mit").stderr
    assert "Ask us for the licence.\nLicence: mit." in (model / "README.md").read_text()


def test_a_licence_typed_into_the_card_counts_until_an_option_replaces_it(cli, model):
    file = model / "README.md"
    edit(file, ("---\n", "---\nlicense: other\nlicense_name: clinic-only\nlanguage: no\n"))
    cli("card", model)
    assert "Licence: clinic-only." in file.read_text()
    assert metadata_load(file)["language"] == ["no"]
    cli("card", model, "--license", "mit")
    assert "clinic-only" not in file.read_text()


def test_a_card_of_the_users_own_comes_first(cli, model):
    file = model / "README.md"
    file.write_text("# Unser Modell\n\nText.\n")
    cli("card", model)
    first = file.read_text()
    assert first.index("# Unser Modell\n\nText.") < first.index("## Use")
    cli("card", model)
    assert file.read_text() == first


LINES = st.lists(st.sampled_from(["a", "b", "c", "d", "| x |", "e"]), min_size=1, max_size=12)


@given(LINES, LINES, st.lists(st.integers(0, 12), max_size=4))
def test_any_added_line_survives_any_new_text(tmp_path_factory, old, new, places):
    folder = tmp_path_factory.mktemp("readme")
    (folder / "README.md").write_text(Readme().rewritten({"a": 1}, "\n".join(old)))
    present = Readme.read(folder)
    assert present.rewritten({"a": 2}, "\n".join(new)) == Readme().rewritten(
        {"a": 2}, "\n".join(new)
    )

    for number, place in enumerate(places):
        present.lines.insert(place, f"mine {number}")
    (folder / "README.md").write_text(present.rewritten({"a": 2}, "\n".join(new)))
    own = [line for line in present.lines if line.startswith("mine")]
    assert [line for line in Readme.read(folder).lines if line.startswith("mine")] == own
