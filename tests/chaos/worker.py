"""`fleetmend worker`, with one safeguard taken out if the campaign is to show that it would notice."""

import multiprocessing
import os
import sys
import threading
from unittest import mock

PRELOADED = [
    "fleetmend.cli.main",
    "fleetmend.cli.serve",
    "fleetmend.workers.worker",
    "fleetmend.workers.detectors.running",
    "fleetmend.simulator.gce.ssh",  # asyncssh, without its warnings
    "google.cloud.compute_v1",
    "grpc.aio",
    "kubernetes.aio.client.rest",
    "kubernetes.aio.config",
]


def _sees_no_trace(act, vm, *_):
    from fleetmend.contracts.acts import Observation, Trace

    return Observation(trace=Trace.NONE, vm=vm)


def _no_caps(config, now):
    from fleetmend.config.policy import limits_at

    budget = config.budget.model_copy(update={"out_of_service": 1000, "disrupting": 1000})
    return limits_at(config.model_copy(update={"budget": budget}), now)


async def _saves_nothing(ssd):
    from temporalio import workflow

    return workflow.now()


async def _does_nothing(*_, **__):
    return None


async def _owes_nothing(*_):
    return []


def _only_the_first_disk(ssd):
    from fleetmend.workflows.maintenance.guest import backup_spec

    first = {"paths": ssd._survey.paths[:1], "mounts": ssd._survey.mounts} if ssd._survey else {}
    return backup_spec(ssd._vm, str(ssd._copies + 1)).model_copy(update=first | {"local_ssds": 0} if first else {})


async def _just_evicts(saver, evict):
    await evict()


_MAINTENANCE = "fleetmend.workflows.maintenance"
SAFEGUARDS = {
    "look-before-resend": {"fleetmend.activities.providers.gce.provider.find_trace": _sees_no_trace},
    "record": {
        "fleetmend.activities.records.write_lines": _does_nothing,
        "fleetmend.activities.records.write_for_all_to_see": _does_nothing,
    },
    "backup": {f"{_MAINTENANCE}.local_ssd.LocalSsd.secure": _saves_nothing},
    "every-disk": {
        f"{_MAINTENANCE}.local_ssd.LocalSsd._next_spec": _only_the_first_disk,
        f"{_MAINTENANCE}.local_ssd.LocalSsd._mind": lambda ssd, gaps: None,
    },
    "empty-dirs": {f"{_MAINTENANCE}.empty_dirs.EmptyDirSaver.through": _just_evicts},
    "owed-restore": {
        "fleetmend.workflows.runbooks.held.release_node.owed_to": _owes_nothing,
        f"{_MAINTENANCE}.out_of_service.OutOfServiceNode._stands_in_the_way": lambda node, end: None,
    },
    "cordon-owner": {"fleetmend.activities.schedulers.kubernetes.marks.foreign_cordon": lambda node: None},
    "drain-owner": {
        "fleetmend.activities.schedulers.slurm.nodes.SlurmNode.under_our_drain": property(lambda node: node.drained)
    },
    "validation": {f"{_MAINTENANCE}.out_of_service.validate": _does_nothing},
    "budget": {"fleetmend.activities.guard.surroundings.limits_at": _no_caps},
    "intake-succession": {"fleetmend.workflows.system.intake.Intake._take_up": _does_nothing},
}


def work(command, config, log, without):
    from fleetmend.cli.main import main

    threading.Thread(target=_end_with_the_campaign, daemon=True).start()
    with open(log, "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    for target, stand_in in SAFEGUARDS.get(without, {}).items():
        mock.patch(target, stand_in).start()
    sys.argv = ["fleetmend", command, "--config", str(config)]
    main()


def _end_with_the_campaign():
    multiprocessing.parent_process().join()
    os._exit(1)
