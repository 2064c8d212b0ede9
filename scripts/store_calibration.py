"""Calibrate deepset/gbert-base, and store the outcome in the package for `geistmed convert`.

    python scripts/store_calibration.py

Run it after a change to calibration, its texts, masking or farsight's outputs. It takes three
minutes on one core.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers

import geistmed
from geistmed.conversions import calibration
from geistmed.conversions.passages import choose_passages
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.training.hardware import Hardware

SOURCE = "deepset/gbert-base@d50cb1df9660ff2de1af8a5362d322b3d5a1a28a"


def measure(source: str) -> dict[str, Any]:
    """Calibrate a source as `convert` does by default, on a CPU in fp32."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = geistmed.ConvertSettings(source, Path(scratch, "long"))
        out = geistmed.convert(replace(settings, far_heads=0)).out
        model = transformers.AutoModelForMaskedLM.from_pretrained(out)
        tokenizer = load_tokenizer(locate(source))
        lengths = calibration.passage_lengths(model.config)
        passages = choose_passages(None, settings, tokenizer, lengths)
        head_count = calibration.default_head_count(model.config)
        calibrator = calibration.Calibrator(model, tokenizer, passages, head_count)
        outcome = calibrator.measure(Hardware.choose("cpu", "fp32"))
        return {"source": source, **calibrator.record(outcome)}


if __name__ == "__main__":
    calibration.STORED.write_text(json.dumps(measure(SOURCE), indent=2) + "\n", "utf-8")
