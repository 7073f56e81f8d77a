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


async def _checks_nothing(*_, **__):
    return None


SAFEGUARDS = {
    "look-before-resend": ("fleetmend.activities.providers.gce.provider.find_trace", _sees_no_trace),
    "backup": ("fleetmend.workflows.maintenance.local_ssd.LocalSsd.secure", _saves_nothing),
    "cordon-owner": ("fleetmend.activities.schedulers.kubernetes.marks.foreign_cordon", lambda node: None),
    "validation": ("fleetmend.workflows.maintenance.out_of_service.validate", _checks_nothing),
    "budget": ("fleetmend.activities.guard.surroundings.limits_at", _no_caps),
}


def work(config, log, without):
    from fleetmend.cli.main import main

    threading.Thread(target=_end_with_the_campaign, daemon=True).start()
    with open(log, "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    if without:
        mock.patch(*SAFEGUARDS[without]).start()
    sys.argv = ["fleetmend", "worker", "--config", str(config)]
    main()


def _end_with_the_campaign():
    multiprocessing.parent_process().join()
    os._exit(1)
