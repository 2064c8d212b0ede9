"""The least score of a span."""

POSSIBLE = 0.15  # no span scores less, unless the user asks for it
