"""Reading NVLink domains, and holding their free hosts. Nothing here can change a partition."""

import asyncio
import time
from collections import defaultdict
from datetime import timedelta

from fleetmend.activities.errors import AdapterError, NotYet
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.heartbeats import note, noted
from fleetmend.activities.kinds import read, write
from fleetmend.activities.providers.nico.client import Nico, NicoClients
from fleetmend.activities.providers.nico.partitions_reading import (
    hold_message,
    our_holds,
    read_afresh,
    read_domain,
    shows_a_hold,
    unknown_health,
)
from fleetmend.contracts.names import QUIET
from fleetmend.contracts.nico import NVLINK_SOURCE, Host, NicoQuery
from fleetmend.contracts.nvlink import (
    ByHost,
    Domain,
    DomainLook,
    DomainReading,
    DomainState,
    HoldOrder,
    SiteSurvey,
    SurveyOrder,
    UnknownHealth,
    WatchOrder,
)
from fleetmend.diagnosis.nico.partitions_findings import sum_up
from fleetmend.diagnosis.nico.partitions_survey import survey_of
from fleetmend.diagnosis.nico.partitions_watch import DomainMove, advance, next_move

_AT_ONCE = 8
_LONGEST_SURVEY_SECONDS = 100
_OUT_OF_TIME = UnknownHealth(
    reason="not_read",
    summary="The sweep ran out of time before it was read.",
    fix="Mend the controllers that do not answer, or check this domain by itself.",
)


class PartitionActivities:
    def __init__(self, clients: NicoClients) -> None:
        self._clients = clients

    @read
    async def find_nvlink_domain(self, query: NicoQuery) -> Domain | None:
        nico = self._clients[query.pool]
        hosts = [host.id async for host in nico.hosts(await nico.host_ids()) if host.nvlink_domain == query.target]
        return Domain(pool=query.pool, id=query.target, hosts=tuple(hosts)) if hosts else None

    @read
    async def survey_nvlink(self, order: SurveyOrder) -> SiteSurvey:
        nico, room = self._clients[order.pool], asyncio.Semaphore(_AT_ONCE)
        members: dict[str, list[Host]] = defaultdict(list)
        outside = []
        async for host in nico.hosts(await nico.host_ids()):
            if host.nvlink_domain:
                members[host.nvlink_domain].append(host)
            elif host.alerts and shows_a_hold(host):
                outside.append(host.id)
        ends_at = time.monotonic() + _LONGEST_SURVEY_SECONDS

        async def one(domain: str) -> DomainReading:
            async with room:
                if time.monotonic() > ends_at:
                    return DomainReading(domain=domain, blind=_OUT_OF_TIME)
                try:
                    return await read_domain(nico, domain, members[domain])
                except AdapterError as error:
                    return DomainReading(domain=domain, blind=unknown_health(error))

        readings = await asyncio.gather(*map(one, members))
        hosts = {domain: tuple(host.id for host in hosts) for domain, hosts in members.items()}
        return survey_of(order, readings, hosts, strays=list(await our_holds(nico, outside)))

    @read
    async def watch_nvlink_domain(self, order: WatchOrder) -> DomainLook:
        """Takes one reading, and returns only if the readings so far call for something."""
        before = DomainState.model_validate(noted()) if noted() else order.watch
        early = before.read_at + before.interval.total_seconds() - time.time()
        if 0 < early <= before.interval.total_seconds() and not order.at_once:
            raise NotYet(QUIET, after=timedelta(seconds=early))
        domain, now = order.domain, time.time()
        try:
            maybe_held = before.held if before.taken else domain.hosts
            reading = await read_afresh(self._clients[domain.pool], domain, maybe_held, before.suspects)
        except AdapterError as error:
            reading = DomainReading(domain=domain.id, blind=unknown_health(error))
        watch = advance(before, reading, now)
        if order.at_once or _is_news(order, watch, next_move(watch, reading)):
            return DomainLook(watch=watch, reading=reading)
        note(watch.model_dump(mode="json"))
        raise NotYet(sum_up(reading), after=watch.interval)

    @write
    async def hold_nvlink_hosts(self, order: HoldOrder) -> ByHost:
        """Returns those of the hosts that are now held. It reads again, since a Reset replays the run's reading."""
        nico, domain = self._clients[order.domain.pool], order.domain
        reading, move = await _read_again(
            nico, order, DomainState(needed=1, interval=timedelta(0), suspects=order.hosts)
        )
        await confirm(order.lease)
        held = {host: number for host, number in (reading.held or {}).items() if host in order.hosts}
        for host, number in move.hold.items():
            if host in order.hosts:
                await nico.hold(host, NVLINK_SOURCE, hold_message(domain.id, number))
                # NICo has no way to hold a host only if it is free.
                if await nico.instance_on(host) is None:
                    held[host] = number
                else:
                    await nico.lift(host, NVLINK_SOURCE)
        return held

    @write
    async def lift_nvlink_holds(self, order: HoldOrder) -> ByHost:
        """Returns those of the hosts that are no longer held."""
        nico = self._clients[order.domain.pool]
        reading, move = await _read_again(nico, order, DomainState(needed=1, interval=timedelta(0)))
        for host in order.hosts:
            if host in move.lift:
                await nico.lift(host, NVLINK_SOURCE)
        return {host: n for host, n in order.hosts.items() if host in move.lift or host not in (reading.held or {})}


async def _read_again(nico: Nico, order: HoldOrder, watch: DomainState) -> tuple[DomainReading, DomainMove]:
    reading = await read_afresh(nico, order.domain, order.hosts, watch.suspects)
    return reading, next_move(advance(watch, reading, time.time()), reading)


def _is_news(order: WatchOrder, watch: DomainState, move: DomainMove) -> bool:
    if order.first_row:
        return move.done or watch.taken >= watch.needed
    holds_changed = watch.held != order.watch.held
    return move.done or holds_changed or bool(move.tell or move.lift or (move.hold and not order.asking))
