"""The Jinja templates of the card and of its code."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from geistmed.cards import markdown, results


def render(template: str, **values: Any) -> str:
    """Fill in one of the files in `templates/`."""
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("geistmed.cards"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    filters: list[Any] = [markdown.plain, markdown.duration, markdown.metric_name]
    filters += [markdown.fenced, markdown.hub_link, results.numbers, results.scored_data]
    environment.filters |= {function.__name__: function for function in filters}
    return environment
