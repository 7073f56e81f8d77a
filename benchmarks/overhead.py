"""The time that we add to a repair for which Google takes 12 minutes."""

import asyncio
import time
from datetime import datetime, timedelta
from statistics import mean

from benchmarks.figures import Figure, added_seconds, spread
from benchmarks.stage import Bench, Stage, reported_at, staged
from benchmarks.watching import Observations, last_of, watching
from fleetmend import FaultReport
from fleetmend.contracts.modes import Mode
from fleetmend.simulator import Repair
from fleetmend.simulator.gce.power import MOMENT
from fleetmend.simulator.gce.vm import Vm

GOOGLE = timedelta(minutes=12)
_SETTLING = timedelta(minutes=5)
_QUICK_SETTLING = timedelta(seconds=5)
_QUICK_SPEEDUP = 40
"""Of the simulator alone. The worker always runs in real time."""
# How late a poll notices depends on where the event falls between two looks, so each repair divides its time anew.
_REPORTS = [timedelta(minutes=9, seconds=17 * n) for n in range(8)]
_APART = timedelta(seconds=12)


async def measure(bench: Bench) -> Figure:
    speedup, settling = (_QUICK_SPEEDUP, _QUICK_SETTLING) if bench.quick else (1, _SETTLING)
    keys = {"pools": {"bench": {"validation": {"settle": f"{settling.total_seconds()}s"}}}}
    async with staged(bench, speedup=speedup) as stage, stage.fleetmend("worker", **keys):
        with watching(bench.cluster) as seen:
            vms = [_add_machine(stage, f"gpu-{n}", takes) for n, takes in enumerate(_REPORTS)]
            # A dry run, so that the worker has loaded its libraries, as one has that is in service.
            await stage.client.run(FaultReport(target=vms[0].path, mode=Mode.OBSERVE))
            parts = await asyncio.gather(
                *(_parts(stage, seen, vm, n * _APART / speedup, settling) for n, vm in enumerate(vms))
            )
    before, added, google = zip(*parts, strict=True)
    notes = [
        f"Google's part took {mean(google):.1f} s" + (", which stands for 12 minutes" if bench.quick else ""),
        f"added: mean {mean(added):.2f} s, {spread(added)}",
        f"of that, before the report: mean {mean(before):.2f} s, {spread(before)}",
    ]
    return Figure(mean(added) / GOOGLE.total_seconds(), notes)


def _add_machine(stage: Stage, name: str, report_takes: timedelta) -> Vm:
    # The simulator stops the VM two moments after the report is done.
    repair = Repair(report_takes=report_takes, repair_takes=GOOGLE - report_takes - 2 * MOMENT)
    vm = stage.fleet.add_vm(name, files={"checkpoint": bytes(1_000_000)}, repair=repair)
    stage.bench.cluster.add_node(vm=vm).add_pod(name)
    return vm


async def _parts(
    stage: Stage, seen: Observations, vm: Vm, delay: timedelta, settling: timedelta
) -> tuple[float, float, float]:
    """In seconds: what we added before the report, what we added in all, and what Google took."""
    await asyncio.sleep(delay.total_seconds())
    asked = time.time()
    await stage.repair(vm)
    returned = await last_of(seen.returned, [vm.name], "the uncordon")
    reported = reported_at(stage.fleet, vm)
    assert reported is not None
    (restart,) = (op for op in stage.fleet.operations("compute.instances.automaticRestart") if op["targetId"] == vm.id)
    back = datetime.fromisoformat(restart["endTime"]).timestamp()
    added = added_seconds(
        asked=asked, reported=reported, back=back, returned=returned, settling=settling.total_seconds()
    )
    return reported - asked, added, back - reported
