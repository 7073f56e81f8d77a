"""Live reads of an NVLink domain's controller, NMX-C, which NICo relays with its own credentials."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from fleetmend.activities.errors import AdapterError, Permanent, Transient
from fleetmend.activities.providers.nico.channel import GrpcChannel
from fleetmend.activities.providers.nico.digests import bounded
from fleetmend.contracts.nico import Host, LiveGpu, LivePartition

T = TypeVar("T")

CANNOT_SAY = ("older_site", "nmx_unreachable", "nmx_not_configured")
"""The reasons which mean that NICo answered, but not with the domain's state."""

_SUCCESS = 1
_GPU_HEALTH = dict(enumerate(("UNKNOWN", "HEALTHY", "DEGRADED", "NO_NVLINK", "DEGRADED_BW")))
_PARTITION_HEALTH = dict(enumerate(("UNKNOWN", "HEALTHY", "DEGRADED_BANDWIDTH", "DEGRADED", "UNHEALTHY")))
_MODES = {1: "FULL_BANDWIDTH", 2: "ADAPTIVE_BANDWIDTH", 3: "USER_ACTION_REQUIRED"}


class Nmxc:
    def __init__(self, channel: GrpcChannel) -> None:
        self._channel = channel
        self._worked_last = "rack_id"

    async def gpus(self, host: Host) -> list[LiveGpu]:
        if gpus := await self._list(host, "gpu_info_list", _gpu_from):
            return gpus
        raise _unreachable(host, "It lists no GPU at all.")

    async def partitions(self, host: Host) -> list[LivePartition]:
        return await self._list(host, "partition_info_list", _partition_from)

    async def _list(self, host: Host, listing: str, digest: Callable[[Any], T]) -> list[T]:
        reply = await self._browse(host, f"NMXC_BROWSE_OPERATION_{listing.upper()}")
        if reply.code == 400 and "NmxcBrowseOperation" in reply.body:
            message = "This site's NICo is too old to relay the health of NVLink partitions."
            raise Permanent("older_site", message, fix="Upgrade NICo, or set nico.nmxm if the site has NMX-M.")
        if reply.code != 200:
            raise _unreachable(host, f"It answered {reply.code}: {bounded(reply.body)}")
        try:
            body = json.loads(reply.body)
            if (code := body["server_header"]["return_code"]) != _SUCCESS:
                raise _unreachable(host, f"It answered with return code {bounded(str(code))}.")
            return [digest(item) for item in body[listing]]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _unreachable(host, "Its reply is not in the form that we know.") from None

    async def _browse(self, host: Host, operation: str) -> Any:
        """An older site knows a domain only by chassis; a newer one may know it only by rack. None takes both."""
        selectors = {"rack_id": host.rack and {"id": host.rack}, "chassis_serial": host.chassis_serial}
        said = {}
        for key in sorted(filter(selectors.get, selectors), key=lambda key: key != self._worked_last):
            try:
                reply = await self._channel.call("NmxcBrowse", {"operation": operation, key: selectors[key]})
            except AdapterError as error:
                if error.reason in ("not_found", "nico_refused") or "nvlink config not enabled" in error.message:
                    said[error.reason] = error.message
                elif error.reason in ("nico_error", "nico_timeout"):
                    raise _unreachable(host, error.message) from None
                else:
                    raise
            else:
                self._worked_last = key
                return reply
        why = said.get("not_found") or next(iter(said.values()), "It has neither a rack nor nvlink_info.")
        fix = "Check `nico-admin-cli nvlink-nmxc-endpoints show`, and that the rack has a ready switch."
        raise Permanent("nmx_not_configured", f"NICo knows no NMX-C for {host.id}. {why}", fix=fix)


def _unreachable(host: Host, why: str) -> Transient:
    message = f"Cannot read NMX-C of domain {host.nvlink_domain or host.rack or host.chassis_serial}. {why}"
    return Transient("nmx_unreachable", message, fix="Check NMX-C, and NICo's endpoint, TLS and route to it.")


def _named(names: dict[int, str], value: Any) -> str:
    return names.get(value) or bounded(str(value))


def _gpu_from(gpu: Any) -> LiveGpu:
    return LiveGpu(
        guid=str(int(gpu["gpu_uid"])),
        health=_named(_GPU_HEALTH, gpu.get("gpu_health") or 0),
        # A GPU in no partition has none, or zero. The key must be there: a rename must not read as "detached".
        partition=(gpu["partition_id"] or {"partition_id": 0})["partition_id"] or None,
    )


def _partition_from(partition: Any) -> LivePartition:
    mode = (partition.get("attr") or {}).get("resiliency_mode")
    return LivePartition(
        number=partition["partition_id"]["partition_id"],
        name=bounded(partition.get("name") or ""),
        health=_named(_PARTITION_HEALTH, partition.get("health") or 0),
        mode=_named(_MODES, mode) if mode else None,
        gpu_guids=tuple(str(int(uid)) for uid in partition.get("gpu_uid_list") or ()),
    )
