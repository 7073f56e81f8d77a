"""Reading what a diagnosis judges. Only the hosts are essential: any other part that fails becomes a stated gap."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from fleetmend.activities.errors import AdapterError, Transient
from fleetmend.activities.providers.nico import survey_records as records
from fleetmend.activities.providers.nico.client import Nico
from fleetmend.activities.providers.nico.digests import reports_from
from fleetmend.contracts.diagnoses import GpuCounts
from fleetmend.contracts.nico import HealthAlert, Host, Instance, Placed
from fleetmend.contracts.text import counted
from fleetmend.diagnosis.nico.capacity import gpu_counts
from fleetmend.diagnosis.nico.facts import CloseUp, DomainFacts, Facts, Monitors

T = TypeVar("T")

MOST_HOSTS_TO_RECOUNT = 500
"""A question about one host is not worth reading a larger site for."""
SECONDS_FOR_DOMAINS = 120
"""Dead controllers time out one by one, and the activity has five minutes for everything."""
_DOMAINS_AT_ONCE = 8
_NMX_FAULTS = ("nmx_unreachable", "nmx_not_configured")


class Reader:
    """Makes one diagnosis's reads."""

    def __init__(self, nico: Nico) -> None:
        self._nico = nico
        self._gaps: dict[str, str] = {}
        self._given_up: set[str] = set()

    async def site(self) -> Facts:
        facts = await self._around(await self._all_hosts())
        # Last, so that a tenant who came during the other reads does not look like a leftover.
        facts.instances = await self._part("instances", self._all_instances)
        return self._with_gaps(facts)

    async def host(self, placed: Placed) -> tuple[Facts, CloseUp]:
        nico, host = self._nico, placed.host
        facts = await self._around([host])
        facts.instances = {host.id: placed.instance} if placed.instance else {}
        close_up = CloseUp(
            reports=await self._part("health reports", partial(nico.health_reports, host.id)),
            validation=await self._part("validation results", partial(records.newest_validation, nico, host.id)),
            gpus=facts.monitors.gpus or await self._part("GPU counts", self._recount),
        )
        if placed.instance and host.instance_type and facts.allocations:
            read = partial(records.hosts_used, nico, placed.instance.tenant, host.instance_type)
            close_up.hosts_used = await self._part("use of the allocation", read)
        return self._with_gaps(facts), close_up

    async def _around(self, hosts: Sequence[Host]) -> Facts:
        nico, facts = self._nico, Facts(datetime.now(UTC), hosts)
        ufm, facts.domains, facts.monitors = await asyncio.gather(
            self._part("UFM's state", nico.ufm_problems), self._domains(hosts), self._monitors()
        )
        facts.ufm_problems = ufm or {}
        (
            facts.ib_partitions,
            facts.logical_partitions,
            facts.physical_partitions,
            facts.endpoints,
            facts.allocations,
        ) = await asyncio.gather(
            self._part("IB partitions", partial(records.ib_partitions, nico)),
            self._part("logical NVLink partitions", partial(records.logical_partitions, nico)),
            self._part("physical NVLink partitions", nico.nvlink_partitions),
            self._part("NMX-C endpoints", partial(records.endpoints, nico)),
            self._part("allocations", partial(records.allocations, nico)),
        )
        return facts

    async def _all_hosts(self) -> list[Host]:
        return [host async for host in self._nico.hosts(await self._nico.host_ids())]

    async def _all_instances(self) -> dict[str, Instance]:
        return {instance.machine: instance async for instance in self._nico.instances(await self._nico.instance_ids())}

    async def _recount(self) -> GpuCounts | None:
        if len(ids := await self._nico.host_ids()) > MOST_HOSTS_TO_RECOUNT:
            self._gaps["GPU counts"] = "The site is large. Set nico.metrics, or diagnose it with no target."
            return None
        return gpu_counts(Facts(datetime.now(UTC), [host async for host in self._nico.hosts(ids)]))

    async def _monitors(self) -> Monitors:
        if (samples := await self._part("metrics", self._nico.metrics)) is None:
            return Monitors()
        if (monitors := records.monitors_from(samples)).gpus is None:
            self._gaps["metrics"] = "The page has no fresh carbide_gpus_* counts."
        return monitors

    async def _domains(self, hosts: Sequence[Host]) -> list[DomainFacts]:
        members = defaultdict(list)
        for host in hosts:
            if host.nvlink_domain:
                members[host.nvlink_domain].append(host)
        domains = [DomainFacts(name, its_hosts) for name, its_hosts in members.items()]
        waiting, unread = iter(domains), set(members)

        async def work() -> None:
            for domain in waiting:
                await self._read_domain(domain)
                unread.discard(domain.id)

        try:
            async with asyncio.timeout(SECONDS_FOR_DOMAINS):
                await asyncio.gather(*(work() for _ in range(_DOMAINS_AT_ONCE)))
        except TimeoutError:
            self._gaps["NVLink domains"] = f"Time ran out with {counted(len(unread), 'domain')} left to read."
        return domains

    async def _read_domain(self, domain: DomainFacts) -> None:
        nico, host = self._nico, domain.hosts[0]

        async def live(read: Callable[[Host], Awaitable[T]]) -> T | None:
            try:
                return None if domain.nmx_error else await read(host)
            except AdapterError as error:
                if error.reason not in _NMX_FAULTS:
                    raise
                domain.nmx_error = error.message
                return None

        domain.gpus = await self._part("NVLink GPUs", partial(live, nico.live_gpus))
        domain.partitions = await self._part("NVLink partition health", partial(live, nico.live_partitions))
        read = partial(self._alerts, "ListNVLinkDomainHealthReports", domain_id={"value": domain.id})
        domain.alerts += await self._part("NVLink domain health", read) or ()
        if host.rack:
            read = partial(self._alerts, "ListRackHealthReports", rack_id={"id": host.rack})
            domain.alerts += [a for a in await self._part("rack health", read) or () if a.id.lower().startswith("nmx")]

    async def _alerts(self, method: str, **request: dict[str, str]) -> list[HealthAlert]:
        try:
            reports = reports_from(await self._nico.call(method, request))
        except AdapterError as error:
            if error.reason != "not_found":
                raise
            return []
        return [alert for report in reports for alert in report.alerts]

    async def _part(self, name: str, read: Callable[[], Awaitable[T]]) -> T | None:
        if name in self._given_up:
            return None
        try:
            try:
                return await read()
            except Transient as error:
                if error.reason == "nico_timeout":
                    raise
                return await read()
        except AdapterError as error:
            self._gaps.setdefault(name, f"{error.message} {error.fix}".strip())
            if error.reason in ("older_site", "permission_denied"):
                self._given_up.add(name)  # every other domain would get the same answer
            return None

    def _with_gaps(self, facts: Facts) -> Facts:
        facts.gaps = [f"{name}: {why}" for name, why in sorted(self._gaps.items())]
        return facts
