"""The one exception that stands for a user's mistake."""


class InputError(ValueError):
    """Bad input. The message names the cause and what to do; commands print it and exit 2."""
