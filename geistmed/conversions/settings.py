"""What `convert` is given."""

from dataclasses import dataclass

from geistmed.data.formats import ReadSettings
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike


@dataclass(frozen=True)
class ConvertSettings(ReadSettings):
    """A source that is long already keeps its architecture and window, and at least its length."""

    source: PathLike
    out: PathLike
    to: str | None = None  # "longformer" unless given
    max_length: int | None = None  # 8,192 unless given
    window: int | None = None  # 512 unless given, or the source's length if that is less
    overwrite: bool = False
    calibrate: PathLike | None = None  # a corpus; else the texts that come with geistmed
    far_heads: int | None = None  # a seventh of all heads unless given

    def __post_init__(self) -> None:
        if self.far_heads is not None and self.far_heads < 0:
            raise GeistmedError(f"--far-heads must be 0 or more, and not {self.far_heads}.")
        if self.far_heads == 0 and self.calibrate is not None:
            raise GeistmedError("--far-heads 0 leaves nothing to --calibrate. Give just one.")
