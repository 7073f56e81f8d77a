"""The SSH host keys that a VM published in its guest attributes when it first booted."""

import time
from dataclasses import dataclass, field

from fleetmend.activities.errors import Permanent
from fleetmend.activities.providers.protocol import PublishesKeys
from fleetmend.contracts.machines import Machine

_MOST_REMEMBERED = 2000


@dataclass
class PublishedKeys:
    """Any process in the VM can change them, so the first that are read stand."""

    provider: PublishesKeys
    vm: Machine
    rest: float
    """Seconds between two tries. Google allows ten a minute."""
    keys: tuple[str, ...] = ()
    why_none: str = ""
    _asked_at: float | None = None

    @property
    def replace_known(self) -> bool:
        """Only a VM that a group recreates has a reason to show another key than the one that is known for it."""
        return self.vm.may_be_recreated

    async def fetch(self) -> bool:
        """Whether there are keys now that there were not."""
        if self.keys or (self._asked_at is not None and time.monotonic() - self._asked_at < self.rest):
            return False
        self._asked_at, self.why_none = time.monotonic(), "The VM has published none in its guest attributes."
        try:
            published = await self.provider.host_keys(self.vm)
            self.keys, self.why_none = published or (), "" if published is None else self.why_none
        except Permanent as error:
            self.why_none = f"Its guest attributes cannot be read: {error.message}"
        return bool(self.keys)


@dataclass
class HostKeys:
    _by_id: dict[str, PublishedKeys] = field(default_factory=dict)

    def of(self, provider: PublishesKeys, vm: Machine, rest: float) -> PublishedKeys:
        self._by_id[vm.id] = self._by_id.pop(vm.id, PublishedKeys(provider, vm, rest))  # the latest last
        if len(self._by_id) > _MOST_REMEMBERED:
            del self._by_id[next(iter(self._by_id))]
        return self._by_id[vm.id]
