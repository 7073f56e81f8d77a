"""What all activities in a guest share: reaching the boot that the run knows, and bearing with a short silence."""

import time
from collections.abc import Awaitable
from typing import TypeVar

from fleetmend.activities.errors import NotYet, Permanent, Transient
from fleetmend.activities.guest.access import Guests
from fleetmend.activities.guest.protocol import Guest
from fleetmend.activities.heartbeats import note, noted
from fleetmend.activities.providers.protocol import Providers
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.config.settings import Config
from fleetmend.contracts.backups import GuestJob, Progress, SiteCheck

T = TypeVar("T")

# A VM that is booting answers SSH before its users' keys are installed, and before it has published its own.
_WHILE_BOOTING = ("ssh_auth_failed", "ssh_host_key_unknown")


class PinnedGuests:
    def __init__(self, config: Config, providers: Providers, schedulers: Schedulers) -> None:
        self._providers, self._guests = providers, Guests(config, schedulers)

    async def of(self, job: GuestJob | SiteCheck) -> Guest:
        # Otherwise a VM that restarted between two looks would have its wiped disk taken for the source.
        vm = await self._providers[job.pool].refresh(job.vm)
        if vm is None or not vm.is_same_boot_as(job.vm):
            message = f"{job.vm.name} was stopped, restarted or replaced while the run was at work in it."
            raise Permanent("vm_changed", message, fix="Look at the VM's operations.")
        return self._guests.reach(job.pool, self._providers[job.pool], vm, job.node)


async def finished(job: GuestJob | SiteCheck, look: Awaitable[T | Progress], *, booting: bool = False) -> T:
    try:
        seen = await look
    except (Transient, Permanent) as error:
        if isinstance(error, Permanent) and not (booting and error.reason in _WHILE_BOOTING):
            raise
        # A copy may take hours; a guest that does not answer gets only minutes.
        failing_since = noted() or time.time()
        note(failing_since)
        if time.time() - failing_since > job.patience.total_seconds():
            raise Permanent(error.reason, error.message, fix=error.fix) from None
        raise Transient(error.reason, error.message, fix=error.fix, after=job.patience / 30) from None
    note(None)
    if isinstance(seen, Progress):
        raise NotYet(str(seen))
    return seen
