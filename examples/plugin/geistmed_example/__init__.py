"""One plugin for each of geistmed's four groups."""

# This registers every architecture, so it must not happen while `chunked` is half-imported.
import geistmed.modeling  # noqa: F401
