"""The error type that both packages show to users without a traceback."""


class PocketError(Exception):
    """A failure whose message names the cause and the way out."""
