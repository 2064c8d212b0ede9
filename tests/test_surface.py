"""A program written against a release keeps working. `surface/` is never changed, only added to."""

import json
from pathlib import Path

import pytest

from scripts.surface import surface

RELEASES = sorted((Path(__file__).parent / "surface").glob("*.json"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_names_arguments_flags_and_json_keys_stay(release):
    then, now = set(json.loads(release.read_bytes())), set(surface())
    assert sorted(then - now) == []
    # What is new in an old function or command must not be required.
    old = {line.partition("(")[0] for line in then if "(" in line}
    new = {line for line in now - then if line.endswith(")") and line.partition("(")[0] in old}
    assert [line for line in new if f"{line} may be left out" not in now] == []
