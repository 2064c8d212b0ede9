"""Zip archives, which are read as the folder that they hold."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from geistmed.errors import GeistmedError
from geistmed.outputs import write_failure

MAX_BYTES = 2 * 2**30
MAX_FILES = 200_000


def is_archive(file: Path) -> bool:
    return file.suffix.lower() == ".zip"


def check_size(archive: zipfile.ZipFile, file: Path) -> None:
    """zipfile unpacks no more than a member declares."""
    members = archive.infolist()
    if (size := sum(one.file_size for one in members)) > MAX_BYTES or len(members) > MAX_FILES:
        raise GeistmedError(
            f"{file} unpacks to {size / 2**30:.1f} GB in {len(members):,} files, and the limit is "
            f"{MAX_BYTES / 2**30:g} GB in {MAX_FILES:,}. Unpack it yourself, and give the folder."
        )


@contextmanager
def unpacked_archive(file: Path) -> Iterator[Path]:
    """A folder that only this user can read, and that goes afterwards."""
    with tempfile.TemporaryDirectory(prefix="geistmed-") as scratch:
        (folder := Path(scratch, file.name)).mkdir()
        try:
            with zipfile.ZipFile(file) as archive:
                check_size(archive, file)
                archive.extractall(folder)  # which keeps every name inside the folder
        except GeistmedError:
            raise
        except Exception as error:  # each compression has its own
            if isinstance(error, OSError) and error.errno:
                raise write_failure(folder, error) from error
            raise GeistmedError(
                f"{file} is damaged, has a password or is no zip archive ({str(error)[:100]}). "
                "Unpack it yourself, and give the folder."
            ) from error
        yield folder
