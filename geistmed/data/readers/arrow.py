"""Parquet files, the Arrow files of `Dataset.save_to_disk`, and datasets on the Hub."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from geistmed.data.formats import Annotation, Format, Read, ReadSettings
from geistmed.data.layout.records import read_records
from geistmed.data.locations import HUB_PREFIX, HubSource
from geistmed.data.streams import File, open_bytes, parent_of
from geistmed.errors import GeistmedError, require_extra

BATCH_ROWS = 64
BUFFER_BYTES = 2**20

Row = Mapping[str, Any]


def _class_names(feature: Any) -> Sequence[str] | None:
    """Return the names of a `ClassLabel` or a list of them, as `datasets` stores a feature."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if isinstance(feature, Mapping):
        is_class = feature.get("_type") == "ClassLabel"
        return feature["names"] if is_class else _class_names(feature.get("feature"))
    return None


def _name_classes(value: Any, names: Sequence[str] | None) -> Any:
    if names and isinstance(value, list):
        return [_name_classes(item, names) for item in value]
    if names and isinstance(value, int):
        return names[value] if 0 <= value < len(names) else None  # -1 marks an unlabelled row
    return value


def _with_class_names(rows: Iterable[Row], features: Mapping[str, Any]) -> Iterator[Row]:
    names = {column: _class_names(feature) for column, feature in features.items()}
    for row in rows:
        yield {column: _name_classes(value, names.get(column)) for column, value in row.items()}


def dataset_rows(dataset: Any) -> Iterator[Row]:
    """Yield the rows of a `datasets.Dataset` as Python values, with names for class numbers."""
    features = dataset.features.to_dict() if dataset.features else {}
    return _with_class_names(dataset.with_format(None), features)


def _numbered(rows: Iterable[Row], where: str) -> Iterator[tuple[str, Row]]:
    return ((f"{where}, row {number}", row) for number, row in enumerate(rows, 1))


def _stream_split(hub: HubSource, where: str) -> Any:
    from datasets import load_dataset

    splits = load_dataset(hub.id, hub.config, revision=hub.revision, streaming=True)
    name = hub.split or (next(iter(splits)) if len(splits) == 1 else "train")
    if name not in splits:
        raise GeistmedError(
            f"{where} has no split '{name}'. Add ,split=NAME with one of: {', '.join(splits)}."
        )
    return splits[name]


def read_hub(
    hub: HubSource, settings: ReadSettings, annotation: Annotation | None
) -> Iterator[Read]:
    """Stream one split of a dataset on the Hugging Face Hub."""
    where = HUB_PREFIX + hub.id
    try:
        rows = dataset_rows(_stream_split(hub, where))
        yield from read_records(_numbered(rows, where), settings, annotation)
    except GeistmedError:
        raise
    except Exception as error:  # datasets, the HTTP client and pyarrow each have their own
        reason = " ".join(str(error).strip().splitlines()[:2])[:400] or type(error).__name__
        raise GeistmedError(
            f"{where} could not be read ({reason}). Check the name and ,config=NAME; for a "
            "private dataset, run `hf auth login`."
        ) from error


def _parquet_batches(stream: Any) -> tuple[Any, Iterable[Any]]:
    from pyarrow.parquet import ParquetFile

    # Without a buffer size, a whole row group is read at once, and that can be the whole file.
    table = ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
    return table.schema_arrow, table.iter_batches(BATCH_ROWS, use_threads=False)


def _arrow_batches(stream: Any) -> tuple[Any, Iterable[Any]]:
    from pyarrow import ipc

    reader = ipc.open_stream(stream)
    return reader.schema, reader


def _read(
    schema_and_batches: Callable[[Any], tuple[Any, Iterable[Any]]],
    file: File,
    settings: ReadSettings,
    annotation: Annotation | None,
) -> Iterator[Read]:
    require_extra("datasets", "pyarrow")
    from pyarrow import ArrowException

    with open_bytes(file) as stream:
        try:
            # Parquet seeks back and forth, and in a zip each step back unpacks the file anew.
            seekable = stream if isinstance(parent_of(file), Path) else io.BytesIO(stream.read())
            schema, batches = schema_and_batches(seekable)
            info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
            rows = (row for batch in batches for row in batch.to_pylist())
            named = _with_class_names(rows, info.get("features") or {})
            yield from read_records(_numbered(named, str(file)), settings, annotation)
        except (ArrowException, OSError, UnicodeDecodeError) as error:
            raise GeistmedError(
                f"{file} is damaged or in another format ({str(error).strip()}). Copy it again."
            ) from error


PARQUET = Format(read=partial(_read, _parquet_batches), suffixes=(".parquet", ".pq"))
ARROW = Format(read=partial(_read, _arrow_batches), suffixes=(".arrow",))
