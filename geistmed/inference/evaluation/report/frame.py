"""What the HTML pages share. They hold patients' text, so they have no script and no link."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from geistmed.outputs import staged_file


def write_page(file: Path, template: str, *, private: bool = False, **values: Any) -> None:
    """Stream a page whose `template` extends `frame.html.jinja`. All values are escaped."""
    templates = Environment(
        loader=FunctionLoader(lambda name: files(__package__).joinpath(name).read_text("utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with staged_file(file, private) as stream:
        stream.writelines(templates.from_string(template).generate(values))
