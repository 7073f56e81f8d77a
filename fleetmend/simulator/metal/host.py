"""A host's power, and what a boot does to it."""

import secrets
import threading
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.gpus import Gpus
from fleetmend.simulator.metal.vendors import Vendor

_SECONDS_TO_BOOT = 240
_MOST_REFUSED_LOGINS = 3


class MetalHost:
    """Any attribute can be changed at any time. A count of faults goes down as they happen."""

    def __init__(self, vm: Vm, vendor: Vendor, password: str, speedup: float) -> None:
        self.vm, self.name, self.vendor, self.password = vm, vm.name, vendor, password
        self.uuid, self.serial = str(uuid.uuid4()), secrets.token_hex(4).upper()
        vm.guest.dmi = {"product_uuid": self.uuid, "product_serial": self.serial}
        self.url = self.fingerprint = ""
        self.power, self.last_reset = "On", vendor.last_reset
        self.resets: list[str] = []
        """The types of those that the BMC has accepted."""
        self.reset_times: list[float] = []
        self.boot_times: list[float] = []
        self.events: list[tuple[str, str, str]] = []
        self.gpu_events: list[tuple[str, str, str]] = []
        """In its baseboard's log, if it has one."""
        self.refused_logins, self.refuses_with = 0, 401
        self.ons_to_ignore = self.replies_to_drop = self.requests_to_drop = self.times_busy = 0
        """These are of resets."""
        self.ignores_resets = self.never_boots = self.bmc_down = False
        self.on_reset: Callable[[str], object] = bool
        """Called once one has taken effect, before the reply. It may block."""
        self.on_boot: Callable[[], object] = bool
        self._boot_takes = _SECONDS_TO_BOOT / speedup
        self._booting: list[threading.Timer] = []
        self.lock = threading.RLock()

    @property
    def gpus(self) -> Gpus:
        return self.vm.gpus

    @property
    def is_locked_out(self) -> bool:
        return self.refused_logins >= _MOST_REFUSED_LOGINS

    def hang(self) -> None:
        """Until its next boot."""
        self.vm.ssh_up = False

    def log(self, message: str, severity: str = "Critical") -> None:
        self.events.append((_now(), severity, message))

    def reset(self, reset_type: str) -> None:
        with self.lock:
            self.resets.append(reset_type)
            self.reset_times.append(time.time())
            if reset_type == "On" and self.ons_to_ignore:
                self.ons_to_ignore -= 1
                return
            if self.ignores_resets or reset_type == "Nmi" or (reset_type == "On" and self.power == "On"):
                return
            if reset_type.startswith("Graceful") and not self.vm.ssh_up:
                return
            self._halt(loses_power=reset_type not in ("ForceRestart", "GracefulRestart"))
            if reset_type in ("ForceOff", "GracefulShutdown"):
                self.power = "Off"
                return
            self.power, self.last_reset = "On", self.last_reset and _now()
            self.log("The system was restarted.", "OK")
            if not (self.never_boots or (reset_type == "ForceRestart" and self.vendor.hangs_at_a_restart)):
                self._booting.append(threading.Timer(self._boot_takes, self._boot, [self.vm.guest.boots]))
                self._booting[-1].start()

    def close(self) -> None:
        for timer in self._booting:
            timer.cancel()
            timer.join()

    def _halt(self, *, loses_power: bool) -> None:
        self.vm.status = "TERMINATED"
        if loses_power and self.vm.guest.gpus:
            self.gpus.lose_power()
        self.vm.guest.halt()

    def _boot(self, halts: int) -> None:
        with self.lock:
            if self.vm.guest.boots != halts:
                return
            self.vm.guest.booted_at = time.time()
            self.boot_times.append(self.vm.guest.booted_at)
            self.on_boot()
            self.vm.restarts += 1
            self.vm.ssh_up, self.vm.status = True, "RUNNING"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
