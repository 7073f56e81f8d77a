"""Proving that a machine is fit to go back into service."""

from datetime import timedelta

from fleetmend.activities.guest.activities import GuestActivities
from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.backups import SiteCheck
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.node_work import Readiness
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.readiness import SETTLING
from fleetmend.workflows.engine.calls import PollRate, poll
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, NeedsHuman, Overdue
from fleetmend.workflows.maintenance.guest import new_check_id, wait_for_guest
from fleetmend.workflows.maintenance.load_tests import run_load_tests
from fleetmend.workflows.maintenance.marks import Marks
from fleetmend.workflows.maintenance.probing import Checkup


async def validate(
    vm: Machine,
    marks: Marks | None,
    checkup: Checkup,
    *,
    rebooted: bool,
    accelerators: int | None,
    dcgm_level: int | None,
) -> None:
    """Raises NeedsHuman, with a clause that says what is wrong."""
    run = current_run()
    policy, waits = run.policy, run.policy.waits
    run.display.show(Phase.VALIDATING, f"Validating {vm.name}: it must look healthy for {spoken(waits.settle)}.")
    if marks is not None:
        marks.show(NodePhase.VALIDATING)
        await marks.shown(waits.validation)
    before = marks.before if marks else None
    # A pool that gives a count of its own is held to that alone.
    as_before = policy.validation.accelerators in (None, vm.accelerators)
    wanted = Readiness(
        pool=policy.pool,
        vm=vm,
        claim=marks.claim if marks else None,
        old_boot_id=before.boot_id if before and rebooted else None,
        accelerators=accelerators,
        steady_for=waits.settle,
        old_devices=marks.claim.devices_due if marks and as_before else None,
        old_taints=marks.old_taints if marks else None,
    )
    await _ready(wanted, waits.validation + waits.settle)
    passed = {"settled_for": spoken(waits.settle), "accelerators": wanted.accelerators if marks else None}
    probed = await checkup.require_healthy(vm, rebooted=rebooted)
    gpus = len(checkup.latest.gpus) if checkup.latest and checkup.latest.gpus else vm.accelerators
    under_load = await run_load_tests(vm, before.name if before else None, dcgm_level, gpus)
    if policy.validation.has_command:
        run.display.show(Phase.VALIDATING, f"Running the site's check on {vm.name}.")
        check_id = new_check_id()
        check = SiteCheck(
            pool=policy.pool, vm=vm, node=before.name if before else None, check_id=check_id, patience=waits.guest
        )
        result = await wait_for_guest(GuestActivities.run_site_check, check, "Run the site's check")
        if not result.passed:
            raise NeedsHuman("site_check_failed", f"the site's check failed: {result.summary}")
        under_load["site_check"] = result.summary
    if under_load:
        # A check under load is what makes a weak accelerator drop out.
        await _ready(wanted.model_copy(update={"steady_for": timedelta(0)}), waits.validation)
        probed = probed and await checkup.require_healthy(vm, rebooted=False)
    run.display.notes += ["The site's check passed."] * policy.validation.has_command
    run.display.details["validation"] = passed | under_load | ({"probe": probed} if probed else {})


async def _ready(wanted: Readiness, limit: timedelta) -> None:
    for _ in range(2):
        try:
            return await poll(
                SchedulerActivities.await_readiness,
                wanted,
                "Wait until it is steadily ready",
                limit,
                pace=PollRate.FAST,
            )
        except Overdue as late:
            cause = late.summary
            # It is ready now, but the worker may have been away and not seen for how long.
            if not cause.startswith(SETTLING):
                break
            cause = "it keeps going in and out of readiness"
    raise CallFailed("not_ready", f"after {spoken(limit)}, {cause}")
