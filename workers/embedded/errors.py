"""The one error that this package raises."""

from fleetmend.contracts.errors import FleetmendError


class EmbeddedError(FleetmendError):
    """The embedded server cannot be used. The message gives the cause and the fix."""
