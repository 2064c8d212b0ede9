"""Loading in a fresh process, with and without our package."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import geistmed
from tests.modeling.models import FAMILIES, batch, build

WITHOUT_GEISTMED = """
import sys
sys.modules["geistmed"] = None
import torch, transformers

for folder in sys.argv[1:]:
    try:
        transformers.AutoModel.from_pretrained(folder, trust_remote_code=False)
    except ValueError as error:
        assert "trust_remote_code" in str(error)
    else:
        raise SystemExit("loaded without its code")
    inputs, logits, hidden = torch.load(f"{folder}/expected.pt")
    load = lambda auto: auto.from_pretrained(folder, trust_remote_code=True)
    model = load(transformers.AutoModelForTokenClassification)
    assert type(model).__module__.startswith("transformers_modules")
    torch.testing.assert_close(model(**inputs).logits, logits)
    torch.testing.assert_close(load(transformers.AutoModel)(**inputs)[0], hidden)
    assert load(transformers.AutoModelForSequenceClassification)(**inputs).logits.shape == (2, 2)
    model.save_pretrained(f"{folder}/again")
    again = transformers.AutoModel.from_pretrained(f"{folder}/again", trust_remote_code=True)
    torch.testing.assert_close(again(**inputs)[0], hidden)
"""


def python(code, *arguments, **variables):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_folder_loads_offline_through_any_auto_class_without_the_package(tmp_path):
    inputs = batch([50, 9])
    for family in FAMILIES:
        model = build(family, "AutoModelForTokenClassification")
        model.save_pretrained(tmp_path / family)
        expected = (inputs, model(**inputs).logits, model.bert(**inputs)[0])
        torch.save(expected, tmp_path / family / "expected.pt")
    folders = [tmp_path / family for family in FAMILIES]
    python(WITHOUT_GEISTMED, *folders, HF_HUB_OFFLINE="1", HF_MODULES_CACHE=str(tmp_path / "code"))
    assert (tmp_path / "longformer" / "again" / "longformer.py").exists()


@pytest.mark.parametrize("order", ["geistmed, transformers", "transformers, geistmed"])
def test_either_import_order_registers_the_models(order, longformer):
    code = f"""
import sys
sys.modules["datasets"] = sys.modules["optuna"] = None
import {order}
model = transformers.AutoModelForMaskedLM.from_pretrained(sys.argv[1])
collate = geistmed.WholeWordMaskingCollator(transformers.AutoTokenizer.from_pretrained(sys.argv[1]))
model.train()(**collate([[2, 50, 60, 3]])).loss.backward()
print(type(model).__module__)
"""
    assert python(code, longformer) == "geistmed.modeling.longformer"


def test_the_modelling_files_import_only_what_a_checkpoint_can_count_on():
    allowed = {"torch", "transformers", *sys.stdlib_module_names}
    for file in (Path(geistmed.__file__).parent / "modeling").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                assert {name.name.partition(".")[0] for name in node.names} <= allowed
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                assert node.module.partition(".")[0] in allowed


def test_a_newer_format_is_refused(tmp_path):
    model = build("longformer")
    model.config.format_version = 99
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="Upgrade geistmed"):
        transformers.AutoModel.from_pretrained(tmp_path)
