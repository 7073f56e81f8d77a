"""What passes between the notifier and its activities. Channels appear by name, never by URL."""

from datetime import timedelta

from pydantic import Field

from fleetmend.contracts.base import Record
from fleetmend.contracts.notices import Notice


class Recipients(Record):
    channels: tuple[str, ...]
    patience: timedelta
    """How long each is tried for."""
    fingerprints: dict[str, str] = Field(default_factory=dict)

    def parcels(self, notice: Notice) -> list["Parcel"]:
        return [
            Parcel(channel=name, notice=notice, fingerprint=self.fingerprints.get(name, "")) for name in self.channels
        ]


class Parcel(Record):
    channel: str
    notice: Notice
    fingerprint: str = ""


class SentNotice(Record):
    channel: str
    delivered: bool
    problem: str = ""


class SentNotices(Record):
    channels: tuple[SentNotice, ...]
