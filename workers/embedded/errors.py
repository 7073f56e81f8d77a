"""The one error that this package raises."""


class EmbeddedError(Exception):
    """The embedded server cannot be used. The message gives the cause and the fix."""
