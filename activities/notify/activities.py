"""Who wants a notice, and delivering it to one of them."""

import hashlib
import random
from collections import Counter
from datetime import timedelta

from pydantic import SecretStr
from temporalio import activity

from fleetmend.activities.errors import AdapterError, Denied, NotYet
from fleetmend.activities.kinds import read, write
from fleetmend.activities.notify import errors
from fleetmend.activities.notify.message import Message, link_to
from fleetmend.activities.notify.records import Parcel, Recipients
from fleetmend.activities.notify.sending import send
from fleetmend.config.notify import Channel, by_name
from fleetmend.config.settings import Config
from fleetmend.contracts.notices import Notice

_PATIENCE = timedelta(hours=24)
_FIRST_WAIT = timedelta(seconds=2)
_LONGEST_WAIT = timedelta(minutes=5)
_SHORTEST_WAIT = timedelta(seconds=0.2)
# A channel that hangs would otherwise fill the worker's activity slots, which runs and the guard need too.
MOST_AT_ONCE = 8


class NotifyActivities:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._channels = by_name(config.notify)
        self._fingerprints = {name: _fingerprint(channel) for name, channel in self._channels.items()}
        sharing = Counter(self._fingerprints.values())
        self._names = {each: name for name, each in self._fingerprints.items() if sharing[each] == 1}
        self._in_flight = Counter[str]()

    @read
    async def find_audience(self, notice: Notice) -> Recipients:
        names = [name for name, channel in self._channels.items() if channel.wants(notice.event, notice.owner)]
        fingerprints = {name: self._fingerprints[name] for name in names}
        return Recipients(channels=tuple(names), fingerprints=fingerprints, patience=_PATIENCE / self._config.speedup)

    @write
    async def deliver_notice(self, parcel: Parcel) -> None:
        # An unnamed channel goes by its place in the config, which may have changed since.
        name, info = self._names.get(parcel.fingerprint, parcel.channel), activity.info()
        if self._in_flight[name] >= MOST_AT_ONCE:
            raise NotYet(f"{name} is busy with earlier notices", after=self._wait(info.attempt))
        link = link_to(parcel.notice.run_id, self._config, info.namespace)
        message = Message(str(info.workflow_id), parcel.notice, link)
        self._in_flight[name] += 1
        try:
            if name not in self._channels:
                # Another worker may have it.
                raise errors.misconfigured("it is not in this worker's config")
            await send(self._channels[name], message, self._config.deadlines.request.total_seconds())
        except AdapterError as error:
            wait = self._wait(info.attempt, slowly=isinstance(error, Denied))
            raise type(error)(error.reason, f"{name} was not notified: {error.message}", after=wait) from None
        finally:
            self._in_flight[name] -= 1

    def _wait(self, attempt: int, *, slowly: bool = False) -> timedelta:
        wait = _LONGEST_WAIT if slowly else min(_FIRST_WAIT * (1 << min(attempt - 1, 10)), _LONGEST_WAIT)
        # Spread out, or the notices of a storm would all come back at once.
        return max(wait / self._config.speedup, _SHORTEST_WAIT) * random.uniform(0.5, 1)


def _fingerprint(channel: Channel) -> str:
    """It goes into a history, so it leaves out the parts of a URL where a password that could be guessed stands."""
    settings = [
        value.get_secret_value().partition("?")[0].rpartition("@")[2] if isinstance(value, SecretStr) else str(value)
        for _, value in channel
    ]
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:8]
