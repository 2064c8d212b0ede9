"""The settings and the results of `convert` and `export`."""

from dataclasses import dataclass
from pathlib import Path

from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike


@dataclass(frozen=True)
class ConvertSettings(ReadSettings):
    """The settings of `convert`. Those of `ReadSettings` say how to read `calibrate`.

    A source that is long already keeps its architecture and its window, and at least its length.
    `calibrate` may be paths, or data in memory.

    Attributes:
        source: The checkpoint to convert: a model folder or a Hub id, as NAME or NAME@REVISION.
        out: The folder to write.
        to: The architecture: farsight (the default), longformer, nystromformer or a plugin's.
        max_length: The longest document, in tokens. 8192 unless given.
        window: The attention window, in tokens. 512 unless given, or a shorter source's length.
        calibrate: Long texts on which to choose the far heads. Unless given, the model-written
            texts that come with geistmed.
        far_heads: How many attention heads see past their window. A seventh of all unless given.
            With 0, there is no calibration.
        device: Where to calibrate: auto, cpu, cuda or mps.
        overwrite: Replace what the output holds.

    Example:
        >>> ConvertSettings("deepset/gbert-base", "long-model", calibrate="letters/")
    """

    source: PathLike
    out: PathLike
    to: str | None = None
    max_length: int | None = None
    window: int | None = None
    calibrate: Data | None = None
    far_heads: int | None = None
    device: str = "auto"
    overwrite: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.far_heads is not None and self.far_heads < 0:
            raise GeistmedError(f"--far-heads must be 0 or more, and not {self.far_heads}.")
        if self.far_heads == 0 and self.calibrate is not None:
            raise GeistmedError("--far-heads 0 leaves nothing to --calibrate. Give just one.")

    @property
    def asks_for_far_heads(self) -> bool:
        """Whether a setting was given that only a farsight model can follow."""
        return self.calibrate is not None or self.far_heads is not None


@dataclass(frozen=True)
class ExportSettings(ReadSettings):
    """The settings of `export`. Those of `ReadSettings` say how to read `check`.

    `check` may be paths, or data in memory.

    Attributes:
        model: The model to export: a model folder or a Hub id, as NAME or NAME@REVISION.
        out: The folder to write.
        to: onnx for ONNX Runtime; or stock, for a Longformer that needs no remote code.
        int8: Quantize an ONNX model, which makes it faster and a little less exact.
        check: Texts on which to compare the int8 model's predictions with the original's. Unless
            given, the model-written texts that come with geistmed.
        overwrite: Replace what the output holds.

    Example:
        >>> ExportSettings("tagger", "tagger-onnx", to="onnx", int8=True, check="letters/")
    """

    model: PathLike
    out: PathLike
    to: str = "stock"
    int8: bool = False
    check: Data | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.to.lower() not in ("stock", "onnx"):
            raise GeistmedError(f"--to must be stock or onnx, and not '{self.to}'.")
        if self.int8 and self.to.lower() != "onnx":
            raise GeistmedError("--int8 goes with --to onnx.")
        if self.check is not None and not self.int8:
            raise GeistmedError("--check goes with --int8.")


@dataclass(frozen=True)
class ExportResult:
    """What `export` wrote, and how closely it matches the model.

    Attributes:
        out: The folder that was written.
        max_difference: The largest difference from the model's outputs, before any quantization.
        notes: Where the export differs from the model, in sentences.
        agreement: For int8, the F1 of its predictions with the original's taken as the truth.

    Example:
        >>> export(ExportSettings("tagger", "tagger-onnx", to="onnx", int8=True)).agreement
    """

    out: Path
    max_difference: float
    notes: list[str]
    agreement: float | None = None
