"""What the client and the commands raise. Each message says what went wrong and what to do."""


class FleetmendError(Exception):
    pass


class ConfigError(FleetmendError):
    pass


class TemporalUnavailable(FleetmendError):
    pass


class RunNotFound(FleetmendError):
    pass


class NotAccepted(FleetmendError):
    """The run did not take an approval, rejection or cancellation."""
