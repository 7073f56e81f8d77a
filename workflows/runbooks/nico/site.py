"""What NICo's runbooks share: finding the site and the host, telling an owner, and keeping hosts out."""

from collections.abc import Iterable

from temporalio import workflow

from fleetmend.activities.providers.nico.activities import NicoActivities
from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.contracts.alerts import digest
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nico import KEEP_OUT_SOURCE, Finding, KeepOut, NicoQuery, Placed
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.text import inert, some
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.children import announce
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, NeedsHuman, Refused, call


def require_one_site() -> None:
    if len(pools := [policy.pool for policy in current_run().candidates]) > 1:
        raise Refused("ambiguous_target", f"There are several NICo sites: {', '.join(pools)}.", "Name the pool.")


async def find_host(target: str) -> Placed | None:
    """By machine or instance id. Also settles the run's pool, and makes the machine's id its target."""
    run = current_run()
    for policy in run.candidates:
        query = NicoQuery(pool=policy.pool, target=target)
        if placed := await call(NicoActivities.find_nico_host, query, f"Look up {target}", policy=policy):
            run.settle_on(policy)
            run.target = placed.host.id
            run.display.details |= {"machine": placed.host.id, "instance": placed.instance and placed.instance.id}
            return placed
    return None


async def keep_out_in_nico(machines: Iterable[str]) -> None:
    run = current_run()
    message = f"A person asked run {workflow.info().workflow_id} to keep this host out of service."
    order = KeepOut(pool=run.policy.pool, machines=tuple(machines), message=message)
    try:
        await call(ReleaseActivities.keep_hosts_out, order, "Keep out, as a person asked")
    except CallFailed as failure:
        summary = f"{some(order.machines)} may NOT be kept out, although a person asked for that. {failure.summary}"
        raise NeedsHuman("not_kept_out", summary, "Put it into maintenance with nico-admin-cli.") from None
    run.display.details["kept_out"] = order.machines


def say_how_to_lift(target: str) -> None:
    display = current_run().display
    display.notes.append(f"A person's keep-out stands in NICo, under {KEEP_OUT_SOURCE}.")
    display.afterwards = f"No run lifts that. {commands.command('release', target, '--force', '--reason', 'WHY')} does."


async def tell_owner(kind: NoticeKind, finding: Finding, summary: str, *incident: str) -> None:
    """Once for each `incident`, whichever runs come across it."""
    run = current_run()
    if run.policy.notifies and run.mode is not Mode.OBSERVE:
        await announce(
            Notice(
                event=kind,
                incident=digest(run.policy.pool, finding.kind, *incident),
                run_id=workflow.info().workflow_id,
                target=run.target or f"pool {run.policy.pool}",
                owner=finding.owner,
                summary=summary,
                next_step=f"{finding.fix} See `{finding.command}`.",
                facts={"Evidence": inert(finding.evidence, 1000)},
            )
        )
