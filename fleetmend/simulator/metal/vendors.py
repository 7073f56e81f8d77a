"""How the BMCs of six real machines differ. The facts are from the captures in NVIDIA's libredfish."""

from dataclasses import dataclass
from typing import Literal

_ALL_HAVE = ("On", "ForceOff", "ForceRestart", "GracefulShutdown")


@dataclass(frozen=True, kw_only=True)
class Vendor:
    model: str | None
    system: str = "1"
    manager: str = "1"
    reset_types: tuple[str, ...] = (*_ALL_HAVE, "GracefulRestart", "Nmi")
    by_action_info: bool = False
    last_reset: str | None = None
    """What LastResetTime says at first. None if there is none."""
    system_logs: tuple[str, ...] = ()
    manager_logs: tuple[str, ...] = ()
    event_log: str
    newest_first: bool = False
    serial_in: Literal["SerialNumber", "SKU"] | None = "SerialNumber"
    """Where the BMC has the serial number that the host itself shows."""
    has_baseboard: bool = False
    busy: tuple[int, str] = (503, "Base.1.12.ServiceTemporarilyUnavailable")
    hangs_at_a_restart: bool = False


_LENOVOS_LOGS = ("PlatformLog", "AuditLog", "SEL")

VENDORS = {
    "dell": Vendor(
        model="PowerEdge R750",
        system="System.Embedded.1",
        manager="iDRAC.Embedded.1",
        reset_types=(*_ALL_HAVE, "GracefulRestart", "Nmi", "PowerCycle"),
        last_reset="0000-00-00T00:00:00+00:00",
        manager_logs=("Sel", "Lclog", "FaultList"),
        event_log="Sel",
        newest_first=True,
        serial_in="SKU",
        busy=(400, "IDRAC.2.9.SYS518"),
    ),
    "hpe": Vendor(
        model="ProLiant DL385 Gen10 Plus v2",
        system_logs=("IML", "SL", "Event"),
        manager_logs=("IEL",),
        event_log="IML",
        busy=(400, "iLO.2.15.InvalidOperationForSystemState"),
    ),
    "lenovo": Vendor(model="ThinkSystem SR670 V2", system_logs=_LENOVOS_LOGS, event_log="PlatformLog"),
    "lenovo-sr675": Vendor(
        model="ThinkSystem SR675 V3", system_logs=_LENOVOS_LOGS, event_log="PlatformLog", hangs_at_a_restart=True
    ),
    "supermicro": Vendor(
        model="SYS-821GE-TNHR",
        reset_types=(*_ALL_HAVE, "GracefulRestart", "Nmi", "PowerCycle"),
        by_action_info=True,
        system_logs=("Log1",),
        manager_logs=("Log1",),
        event_log="Log1",
    ),
    "dgx-h100": Vendor(
        model="DGXH100",
        system="DGX",
        manager="BMC",
        reset_types=_ALL_HAVE,
        by_action_info=True,
        last_reset="2024-07-02T02:40:43+00:00",
        system_logs=("BIOS",),
        manager_logs=("AuditLog", "EventLog", "SEL"),
        event_log="SEL",
        has_baseboard=True,
    ),
    "gb200": Vendor(
        model=None,
        system="System_0",
        manager="BMC_0",
        reset_types=(*_ALL_HAVE, "GracefulRestart", "Nmi", "PowerCycle"),
        by_action_info=True,
        last_reset="2025-01-06T04:52:19+00:00",
        system_logs=("SEL", "FaultLog", "EventLog", "Dump"),
        manager_logs=("Journal", "EventLog"),
        event_log="EventLog",
        serial_in=None,
        has_baseboard=True,
    ),
}
