"""One reading of an NVLink domain: its controller's word, joined to NICo's hosts."""

import re
from collections.abc import Collection, Sequence

from fleetmend.activities.errors import AdapterError, Permanent
from fleetmend.activities.providers.nico.client import Nico
from fleetmend.contracts.nico import NVLINK_SOURCE, OUR_ALERT, Host, LiveGpu, LivePartition
from fleetmend.contracts.nvlink import ByHost, Domain, DomainReading, UnknownHealth
from fleetmend.contracts.text import inert
from fleetmend.diagnosis.nico.partitions import AILING, join_partitions, place_gpus

_HELD_FOR = re.compile(r"NVLink partition (\d{1,9}) ")
_MOST_RELAYS = 3


def hold_message(domain: str, number: int | None) -> str:
    """For people, and for a later run, which learns from it whose recovery to wait for."""
    return f"NVLink partition {number} of domain {domain} is UNHEALTHY. fleetmend lifts this when it recovers."


def unknown_health(error: AdapterError) -> UnknownHealth:
    return UnknownHealth(reason=error.reason, summary=inert(error.message, 400), fix=error.fix)


def shows_a_hold(host: Host) -> bool:
    return host.alerts is None or any(alert.id == OUR_ALERT for alert in host.alerts)


async def read_afresh(
    nico: Nico, domain: Domain, maybe_held: Collection[str], suspects: Collection[str]
) -> DomainReading:
    hosts = [host async for host in nico.hosts(domain.hosts)]
    return await read_domain(nico, domain.id, hosts, maybe_held, suspects)


async def read_domain(
    nico: Nico, domain: str, hosts: Sequence[Host], maybe_held: Collection[str] = (), suspects: Collection[str] = ()
) -> DomainReading:
    """Raises only if NICo's own records cannot be read."""
    partitions, gpus, blind = await _ask_controller(nico, [host for host in hosts if host.nvlink_domain == domain])
    joined = () if blind else join_partitions(domain, hosts, partitions, gpus)
    # Someone's Replace report hides ours from the aggregate, so that is not enough to say that it is gone.
    held, gone = await _holds(nico, [host.id for host in hosts if host.id in maybe_held or shows_a_hold(host)])
    if gone:
        return await read_domain(nico, domain, [host for host in hosts if host.id not in gone], maybe_held, suspects)
    in_question = {*suspects, *(host for p in joined if p.operational is False for host in p.hosts)} - held.keys()
    healthy = {gpu.guid for gpu in gpus if gpu.health == "HEALTHY"}
    return DomainReading(
        domain=domain,
        partitions=joined,
        blind=blind,
        ailing=tuple(gpu for gpu in place_gpus(hosts, gpus) if gpu.health in AILING),
        sound=tuple(host.id for host in hosts if host.gpu_guids and healthy.issuperset(host.gpu_guids)),
        gpus={host.id: host.gpus or len(host.gpu_guids) for host in hosts},
        free=tuple([host.id for host in hosts if host.id in in_question and await _is_free(nico, host)]),
        held=held,
        kept_out=tuple(host.id for host in hosts if host.kept_out),
    )


async def our_holds(nico: Nico, hosts: Sequence[str]) -> ByHost:
    held, _ = await _holds(nico, hosts)
    return held


async def _holds(nico: Nico, hosts: Sequence[str]) -> tuple[ByHost, set[str]]:
    """Ours, and the hosts that have been deleted since they were listed."""
    held: ByHost = {}
    gone = set()
    for host in hosts:
        try:
            reports = await nico.health_reports(host)
        except Permanent as error:
            if error.reason != "not_found" or await nico.host(host) is not None:
                raise
            gone.add(host)
            continue
        for report in reports:
            if report.source == NVLINK_SOURCE:
                found = _HELD_FOR.match(report.alerts[0].message) if report.alerts else None
                held[host] = int(found[1]) if found else None
    return held, gone


async def _is_free(nico: Nico, host: Host) -> bool:
    # A host that has just been allocated is still Ready.
    return not host.state.startswith("Assigned") and await nico.instance_on(host.id) is None


async def _ask_controller(
    nico: Nico, hosts: Sequence[Host]
) -> tuple[list[LivePartition], list[LiveGpu], UnknownHealth | None]:
    gpus: list[LiveGpu] = []
    blind = UnknownHealth(reason="nmx_not_configured", summary="NICo no longer names this domain for any of its hosts.")
    # NICo finds the controller by a host's rack or chassis, and may have no endpoint for one of them.
    for host in list({(host.rack, host.chassis_serial): host for host in hosts}.values())[:_MOST_RELAYS]:
        try:
            gpus = await nico.live_gpus(host)
            return await nico.live_partitions(host), gpus, None
        except AdapterError as error:
            blind = unknown_health(error)
            if error.reason != "nmx_not_configured":
                break
    return [], gpus, blind
