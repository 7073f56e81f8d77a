"""A no, with what goes with it."""

from fleetmend.contracts.requests import Decision


class RejectDecision(Decision):
    """The argument of the `reject` update."""

    keep_out: bool = False
    """Leave the node out of service. It counts only if the rejection does."""
