"""What passes between the notifier and its activities. Channels appear by name, never by URL."""

from datetime import timedelta

from fleetmend.contracts.base import Record
from fleetmend.contracts.notices import Notice


class Recipients(Record):
    channels: tuple[str, ...]
    patience: timedelta
    """How long each is tried for."""


class Parcel(Record):
    channel: str
    notice: Notice


class SentNotice(Record):
    channel: str
    delivered: bool
    problem: str = ""


class SentNotices(Record):
    channels: tuple[SentNotice, ...]
