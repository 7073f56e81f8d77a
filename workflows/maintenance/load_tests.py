"""DCGM's and NCCL's tests of a drained machine."""

from datetime import timedelta

from fleetmend.activities.guest.gpus import GpuActivities
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.probes import GpuTest, GpuTestOutput
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.gpus.load_tests import LoadVerdict, judge_dcgm, judge_nccl
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import NeedsHuman
from fleetmend.workflows.maintenance.guest import new_check_id, wait_for_guest

# By DCGM's level, at about three times what each usually takes. None is NCCL's.
_MINUTES = {None: 10, 1: 5, 2: 15, 3: 60, 4: 360}


def dcgm_level_for(asked: int | None = None) -> int | None:
    run = current_run()
    return max(asked or run.policy.validation.dcgm_level or 0, run.test_owed) or None


async def run_load_tests(vm: Machine, node: str | None, dcgm_level: int | None, gpus: int | None) -> dict[str, str]:
    """What each said. Raises unless all pass."""
    said, least = {}, current_run().policy.validation.nccl_bandwidth
    if dcgm_level is not None:
        said["dcgm"] = _passed(judge_dcgm(await _run(vm, node, dcgm_level, 0), dcgm_level))
    if least is not None:
        if not gpus:
            raise NeedsHuman("test_inconclusive", "NCCL's all-reduce did not run: its GPUs could not be counted")
        said["nccl"] = _passed(judge_nccl(await _run(vm, node, None, gpus), least))
    return said


async def _run(vm: Machine, node: str | None, level: int | None, gpus: int) -> GpuTestOutput:
    run, name = current_run(), f"DCGM's level {level} test" if level else "NCCL's all-reduce"
    run.display.show(Phase.VALIDATING, f"Running {name} on {vm.name}.")
    test = GpuTest(
        pool=run.policy.pool,
        vm=vm,
        node=node,
        check_id=new_check_id(),
        patience=run.policy.waits.guest,
        level=level,
        gpus=gpus,
        timeout=timedelta(minutes=_MINUTES[level]),
    )
    return await wait_for_guest(GpuActivities.test_gpus, test, f"Run {name}")


def _passed(verdict: LoadVerdict) -> str:
    if verdict.failure:
        raise NeedsHuman(verdict.failure, verdict.summary, verdict.next_step)
    current_run().display.notes.append(f"{verdict.summary.rstrip('.')}.")
    return verdict.summary
