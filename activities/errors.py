"""The only errors that an adapter raises. Each has a stable snake_case `reason` and a message for people."""

from datetime import UTC, datetime, timedelta
from typing import ClassVar

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory


class AdapterError(ApplicationError):
    retryable: ClassVar[bool] = False
    benign: ClassVar[bool] = False

    def __init__(self, reason: str, message: str, *, fix: str = "", after: timedelta | None = None) -> None:
        super().__init__(
            message,
            {"reason": reason, "fix": fix},
            type=type(self).__name__,
            non_retryable=not self.retryable,
            next_retry_delay=after,
            category=ApplicationErrorCategory.BENIGN if self.benign else ApplicationErrorCategory.UNSPECIFIED,
        )
        self.reason = reason
        self.fix = fix


class Transient(AdapterError):
    """Nothing was changed, and trying again may work."""

    retryable = True


class Permanent(AdapterError):
    """Nothing was changed, and trying again will not help."""


class Denied(Permanent):
    """Credentials or permissions are lacking. A run that must see something through waits for them to be mended."""

    retryable = True


class OutcomeUnknown(AdapterError):
    """The request may or may not have taken effect."""


class NotYet(AdapterError):
    """Raised by a polled activity, not by an adapter: look again later. The message is shown as progress."""

    retryable = True
    benign = True

    def __init__(self, message: str, *, after: timedelta | None = None) -> None:
        super().__init__("not_yet", message, after=after)


def require_in_time(not_after: datetime) -> None:
    if datetime.now(UTC) > not_after:
        fix = "Check that the worker is not overloaded, and that its clock agrees with Temporal's."
        raise Transient("send_late", "The checks before the call were too old to rely on.", fix=fix)


class ReplyToAnotherCall(ValueError):
    """If a proxy sends one reply twice, the next call on that connection gets the copy. Adapters translate this."""
