"""A pool of BMCs: whether each can be read, is the right one, and can restart its host provably. It only reads."""

import asyncio

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.providers.redfish.provider import RedfishProvider
from fleetmend.activities.providers.redfish.witnesses import Witnessed
from fleetmend.contracts.machines import Action
from fleetmend.contracts.redfish import Server
from fleetmend.contracts.text import counted, some
from fleetmend.workers.doctor.checks import Check, Checks, failed, failure, ok, unchecked, warning
from fleetmend.workers.doctor.pool import Pool

_SAMPLE, _AT_ONCE = 64, 32


async def bmcs(pool: Pool) -> Checks:
    assert pool.settings.redfish is not None
    provider, names = RedfishProvider(pool.config, pool.name, pool.schedulers), [*pool.settings.redfish.machines]
    # Spread over the list, whose neighbours are alike.
    read = await provider.read_each(names[:: -(-len(names) // _SAMPLE)])
    servers = [each for each in read.values() if isinstance(each, Server)]
    yield ok(
        "redfish", f"Read {len(servers)} of {counted(len(names), 'BMC')}: {some(s.machine_type for s in servers)}."
    )
    for check in _by_cause("redfish", {name: each for name, each in read.items() if not isinstance(each, Server)}):
        yield check
    room, errors = asyncio.Semaphore(_AT_ONCE), dict[str, AdapterError]()
    seen, unmatched = dict[str, Witnessed](), list[str]()

    async def examine(server: Server) -> None:
        try:
            async with room:
                witnessed = seen[server.name] = await provider.witnesses.ask(server, needs_the_node=False)
                if not await provider.check(server, Action.RESET, witnessed):
                    unmatched.append(server.name)
        except AdapterError as error:
            errors[server.name] = error

    await asyncio.gather(*map(examine, servers))
    for check in _by_cause("redfish.identity", errors):
        yield check
    if unmatched:
        summary = f"Nothing shows that the BMC of {some(unmatched)} is the right one, so a typo could restart another."
        yield warning("redfish.identity", summary, "Let backup.ssh use sudo, or give each machine its serial.")
    elif not errors:
        yield ok("redfish.identity", "Each of those is its node's, by serial number or UUID.")
    yield pool.for_acting(_proof(pool, seen))
    if uncounted := [server.name for server in servers if server.gpus is None]:
        summary = f"Nothing says how many GPUs {some(uncounted)} should have, so a probe cannot miss one."
        yield warning("redfish.gpus", summary, "Set redfish.gpus.")
    yield unchecked(
        "redfish.act", "A BMC cannot be asked whether it would allow a reset.", "The user needs the Operator role."
    )


def _by_cause(name: str, errors: dict[str, AdapterError]) -> list[Check]:
    checks = []
    for reason in dict.fromkeys(error.reason for error in errors.values()):
        first, *others = (machine for machine, error in errors.items() if error.reason == reason)
        check = failure(name, errors[first])
        checks.append(failed(name, f"{first}: {check.summary}{f' Likewise {some(others)}.' * bool(others)}", check.fix))
    return checks


def _proof(pool: Pool, by_name: dict[str, Witnessed]) -> Check:
    name, seen = "redfish.proof", by_name.values()
    if not (pool.settings.has_scheduler or pool.settings.reaches_guests):
        return failed(name, "Nothing can prove a restart, so each ends with a call for a person.", "Set backup.ssh.")
    silent = {machine: each.why_no_guest for machine, each in by_name.items() if each.why_no_guest}
    if silent:
        grade, first = failed if len(silent) == len(seen) else warning, next(iter(silent.values()))
        return grade(
            name,
            f"{len(silent)} of {counted(len(seen), 'guest')} cannot be entered: {some(silent)}. {first.message}",
            first.fix or "Check backup.ssh.",
        )
    return ok(
        name, f"A restart is proved by the boot id of the {'guest' if any(each.guest for each in seen) else 'node'}."
    )
