"""Reading every NVLink domain of a site, and giving each troubled one a run of its own."""

import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import FailureError

from fleetmend.activities.providers.nico.partitions import PartitionActivities
from fleetmend.activities.providers.nico.partitions_runs import await_nvlink_runs
from fleetmend.contracts.nico_requests import NvlinkCheck
from fleetmend.contracts.nvlink import DOMAIN_MEMO, SiteSurvey, SurveyOrder
from fleetmend.workflows.engine.children import MOST_NEW_RUNS, Child, has_own_worker, start_child
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, Overdue, Phase, call, poll
from fleetmend.workflows.maintenance.lease import counted_with_no_run
from fleetmend.workflows.runbooks.nvlink.watch import time_for_a_row

_UNSERVED_FOR = timedelta(days=1)


async def survey_site() -> SiteSurvey:
    run = current_run()
    order = SurveyOrder(pool=run.policy.pool, counted=await counted_with_no_run())
    survey = await call(PartitionActivities.survey_nvlink, order, "Read every NVLink domain")
    run.display.details |= {
        "findings": survey.findings,
        "partitions": [partition.model_dump(exclude={"hosts"}) for partition in survey.partitions],
        "counts": {"domains": survey.domains, "unread": survey.unread, "partitions": survey.total},
    }
    return survey


async def start_watches(survey: SiteSurvey) -> tuple[int, int]:
    """Returns how many domains have a run of their own now, and how many of those are new."""
    run, started = current_run(), list[Child]()
    runs = run.display.details["runs"] = list[dict[str, object]]()
    for troubled in survey.troubled:
        if len(started) == MOST_NEW_RUNS:
            break
        run.stop_if_cancelled()
        request = NvlinkCheck(target=troubled.domain.id, pool=run.policy.pool, mode=run.requested_mode)
        # NICo cannot list hosts by domain, so without the memo each child would read the whole site again.
        # An open run keeps later sweeps off its domain, even on a queue that nobody serves any more.
        timeout = run.policy.waits.partition + _UNSERVED_FOR
        child = await start_child(request, {DOMAIN_MEMO: troubled.domain}, timeout=timeout)
        started += [child] if child is not None else []
        runs.append({"domain": request.target, "run_id": request.run_id, "started": child is not None})
    if started:
        run.display.show(Phase.ACTING, "Waiting for the domains' own runs to confirm what this one saw.")
        run_ids = [child.id for child in started]
        with contextlib.suppress(Overdue, CallFailed):
            await run.unless_cancelled(poll(await_nvlink_runs, run_ids, "Wait for the domains' runs", time_for_a_row()))
        if has_own_worker():
            await _call_off(started)
    return len(runs), len(started)


async def _call_off(children: list[Child]) -> None:
    """Their holds stay, for a later run. Left open with no worker, they would keep that run off their domains."""
    for child in children:
        with contextlib.suppress(FailureError):
            await workflow.get_external_workflow_handle(child.id).cancel()
    with contextlib.suppress(TimeoutError):
        await workflow.wait_condition(lambda: all(child.done() for child in children), timeout=time_for_a_row())
