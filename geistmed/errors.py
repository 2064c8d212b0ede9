"""The error for a user's mistake."""


class GeistmedError(ValueError):
    """Something that the user can put right. The message says what, where and how."""


class DivergedError(GeistmedError):
    """Training has ruined the weights."""


def require_positive(**options: float | None) -> None:
    """Refuse any given option that is not above zero, under its command-line name."""
    for name, value in options.items():
        if value is not None and not 0 < value < float("inf"):
            raise GeistmedError(f"--{name.replace('_', '-')} must be above 0, and not {value}.")
