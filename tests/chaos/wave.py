"""One wave: a fresh Temporal server, guard and fleet, some runs, and the checker's verdict."""

import asyncio
import pprint
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.chaos import alerting, people, rules
from tests.chaos.evidence import Evidence, Machine
from tests.chaos.faults import Faults
from tests.chaos.from_servers import machine_of
from tests.chaos.from_temporal import executions_of, recorded_acts, telltales
from tests.chaos.gate import Case, Gate
from tests.chaos.plan import AT_ONCE, Aim
from tests.chaos.processes import Temporal, Workers
from tests.chaos.release import Release
from tests.chaos.site import Site
from tests.chaos.stories import STORIES


@dataclass(frozen=True)
class Played:
    aim: Aim
    machine: Machine
    aimed_hit: bool
    """Whether its fault fell on the write that it was aimed at, while a run was open."""
    faulted: bool
    """That, or a process or the guard was struck while a run was open."""


@dataclass(frozen=True)
class Verdict:
    played: list[Played]
    violations: list[rules.Violation]
    strikes: int
    peaks: dict[str, tuple[int, int]]
    """For each cap, the most machines at once, and the cap."""


async def play(aims: list[Aim], root: Path, cluster, *, without: str | None, patience: float) -> Verdict:
    gate, temporal = Gate(), Temporal(root, on_disk=any(aim.fault == "restart-temporal" for aim in aims))
    with Site(root, cluster, gate, min(len(aims), AT_ONCE)) as site:
        site.callback(temporal.kill)
        starting = asyncio.create_task(temporal.start())
        cases = await asyncio.to_thread(_set_the_scene, site, gate, aims)
        client, upgrades = await starting, aims[0].fault == "upgrade"
        config = site.write_config(temporal.address, for_the_release=upgrades)
        workers, gateways, release = Workers(config, without), Workers(config, None, "gateway"), None
        site.callback(workers.kill)
        site.callback(gateways.kill)
        faults = Faults(client, temporal, workers, gateways)
        site.callback(faults.abandon)
        gate.inflict = faults.inflict
        if upgrades:
            site.callback((release := Release(config, site.gateway_url)).kill)
            await release.ready()
            faults.upgrade_from(release, aims)
        else:
            workers.start()
            await workers.ready()

        async def operate(case):
            run_of_the_alert = partial(alerting.run_of_the_alert, client, gate, site.gateway_url)
            await people.Operator(client, case, release).see_through(run_of_the_alert)

        def supervise():
            people.mend_what_is_due(cases)
            if release is None or release.replaced.is_set():
                workers.see_that_one_runs()
            if site.takes_alerts:
                gateways.see_that_one_runs()

        await _see_all_through(cases, operate, supervise, patience)
        await faults.finish()
        waiting = await alerting.waiting_for_a_person(client) if site.takes_alerts else ()
        workers.kill()
        if gate.errors:
            raise gate.errors[0]
        machines, histories, secrets, server = [], {}, telltales(site), client.connection.temporal
        for case in cases:
            seen = {
                "executions": tuple(await executions_of(server, case, secrets, histories)),
                "recorded": tuple([each async for each in recorded_acts(server, case.subject)]),
                "waits_for_a_person": case.subject.key in waiting,
            }
            machines.append(machine_of(site, case, **seen))
    evidence = Evidence(tuple(machines), **site.budget)
    played = [_played(case, machine, faults.strikes) for case, machine in zip(cases, machines, strict=True)]
    if violations := rules.violations(evidence):
        _save(root, played, histories)
    peaks = {cap: (len(names), site.budget[cap]) for cap, names in rules.peaks(evidence).items()}
    return Verdict(played, violations, len(faults.strikes), peaks)


def _save(root, played, histories):
    (root / "evidence.txt").write_text(pprint.pformat(played, width=160))
    (root / "histories").mkdir()
    for name, history in histories.items():
        (root / "histories" / name).write_text(history.to_json())


def _set_the_scene(site, gate, aims):
    site.open()
    # Google's request ids would hide a second send. Only the network's own copies need them.
    site.fleet.ignore_request_id = not any(aim.fault == "duplicate-request" for aim in aims)
    cases = []
    for aim in aims:
        name = "-".join(filter(None, (aim.story, aim.write)))
        cases.append(Case(name, aim, STORIES[aim.story].build(site, name)))
        gate.watch(cases[-1])
    site.ascend.play(4)
    return cases


async def _see_all_through(cases, operate, supervise, patience):
    seats = asyncio.Semaphore(AT_ONCE)

    def head_start_is_over():
        return all(c.hit_at or run.done() for c, run in zip(cases, operators, strict=True) if c.aim.goes_first)

    async def see_through(case):
        while not (case.aim.goes_first or head_start_is_over()):
            await asyncio.sleep(0.2)
        # The checker finds any run that is still open.
        with suppress(TimeoutError):
            async with seats, asyncio.timeout(patience):
                await operate(case)

    operators = pending = [asyncio.create_task(see_through(case)) for case in cases]
    try:
        while pending:
            done, pending = await asyncio.wait(pending, timeout=0.5)
            await asyncio.gather(*done)
            supervise()
    finally:
        for operator in operators:
            operator.cancel()


def _played(case, machine, strikes):
    runbooks = {request.runbook for request in (case.subject.request, case.subject.child) if request}
    runs = [run for run in machine.executions if run.runbook in runbooks]

    def while_open(at):
        # A fault counts as open from its alert on.
        return at is not None and any(min(run.started, case.alerted_at) <= at <= run.closed for run in runs)

    return Played(case.aim, machine, while_open(case.hit_at), any(map(while_open, [case.hit_at, *strikes])))
