"""What a BMC's answers mean: which system is the host, whose it is, and how it is restarted."""

import re
import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from fleetmend.contracts.machines import Action
from fleetmend.contracts.targets import is_same_host
from fleetmend.contracts.text import some

FORCE_OFF, ON = "ForceOff", "On"

_CONFIG = "the config"
_GPUS_BY_MODEL = {r"DGX[ _]?(A100|H100|H200|B200|B300)": 8, r"SYS-821GE": 8}
# What firmware says when nobody has filled the field in.
_NO_SERIAL = re.compile(r"|n/?a|none|unknown|(.)\1*|0?123456789\d*|.*(default|specified|o\.?e\.?m|serial).*")
_NO_UUID = (uuid.UUID(int=0), uuid.UUID(int=2**128 - 1), uuid.UUID("03000200-0400-0500-0006-000700080009"))
_HANGS_AT_A_RESTART = re.compile(r"SR ?675 V3|7D9RCTOLWW")


@dataclass(frozen=True)
class RedfishSystem:
    url: str
    power: str
    model: str = ""
    uuid: str = ""
    serial: str = ""
    sku: str = ""
    """On a Dell, the service tag, which is the serial number that the host itself shows."""
    names: tuple[str, ...] = ()
    last_reset: str | None = None
    reset_url: str | None = None
    reset_types: tuple[str, ...] | None = None
    action_info: str | None = None
    """Where the types are, if not inline."""
    log_services: str | None = None
    managers: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return str(_uuid(self.uuid) or self.real_serial or self.url)

    @property
    def real_serial(self) -> str | None:
        return self.serial if _serials([self.serial]) else None

    @property
    def gpus(self) -> int | None:
        return next((count for model, count in _GPUS_BY_MODEL.items() if re.search(model, self.model)), None)


@dataclass(frozen=True)
class Testimony:
    """What someone other than the BMC says that the machine is."""

    by: str
    uuid: str | None = None
    serials: Sequence[str] = ()

    @classmethod
    def of_the_config(cls, serial: str | None) -> "Testimony":
        is_uuid = serial is not None and _uuid(serial) is not None
        return cls(_CONFIG, serial if is_uuid else None, [serial] if serial and not is_uuid else [])

    def fits(self, system: RedfishSystem) -> bool | None:
        """None if the two give nothing of one kind. One match is enough, since vendors fill the fields in unalike."""
        ours, theirs = _uuid(self.uuid or ""), _uuid(system.uuid)
        # SMBIOS keeps a UUID's first half in little-endian order, and not every reader turns it round.
        by_uuid = [ours.bytes in (theirs.bytes, theirs.bytes_le)] if ours and theirs else []
        serials = _serials(self.serials)
        by_serial = [bool(serials & _serials([system.serial, system.sku]))] if serials and system.real_serial else []
        return any(by_uuid + by_serial) if by_uuid or by_serial else None


def _uuid(text: str) -> uuid.UUID | None:
    try:
        found = uuid.UUID(text.strip())
    except ValueError:
        return None
    return None if found in _NO_UUID else found


def _serials(texts: Iterable[str]) -> set[str]:
    return {serial for text in texts if not _NO_SERIAL.fullmatch(serial := text.strip().lower())}


def hosts_among(systems: Sequence[RedfishSystem], name: str, serial: str | None) -> list[RedfishSystem]:
    """An HGX baseboard is listed as a system too, but cannot be reset."""
    hosts = [system for system in systems if system.reset_url] or list(systems)
    by_serial = [system for system in hosts if Testimony.of_the_config(serial).fits(system)]
    by_name = [system for system in hosts if any(is_same_host(name.lower(), each.lower()) for each in system.names)]
    return by_serial or by_name or hosts


def why_not_its_bmc(
    name: str, system: RedfishSystem, testimonies: Sequence[Testimony], also_named: Collection[str]
) -> str | None:
    """`also_named` are the pool's machines that have one of the system's own names."""
    for said in testimonies:
        if said.fits(system) is False or (said.by == _CONFIG and (said.uuid or said.serials) and not said.fits(system)):
            theirs = some(filter(None, [system.real_serial, system.uuid])) or "no serial number"
            ours = some(filter(None, [*said.serials, said.uuid]))
            return f"The BMC at {system.url} shows {theirs}, but {said.by} says that {name} is {ours}."
    if also_named and name not in also_named and not any(said.fits(system) for said in testimonies):
        return f"The BMC at {system.url} calls its host {some(also_named)}, not {name}."
    return None


def first_call(system: RedfishSystem, allowed: Collection[str] | None, action: Action) -> str | None:
    """The reset type to send. FORCE_OFF must be followed by On, so one that does it all comes first.

    On HPE too a restart is the forced one: a graceful one needs a host that still answers.
    """
    wanted = (
        ["PowerCycle", FORCE_OFF] if action is Action.POWER_CYCLE else ["ForceRestart", FORCE_OFF, "GracefulRestart"]
    )
    if _HANGS_AT_A_RESTART.search(f"{system.model} {system.sku}") and action is Action.RESET:
        wanted = [FORCE_OFF]
    usable = {"ForceRestart", FORCE_OFF, ON} if allowed is None else set(allowed)
    return next((each for each in wanted if each in usable and (each != FORCE_OFF or ON in usable)), None)
