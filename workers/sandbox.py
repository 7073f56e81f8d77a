"""The one sandbox that the worker and the replayer share, so that a replay proves something about the worker."""

import pkgutil

from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

import fleetmend


def workflow_runner() -> SandboxedWorkflowRunner:
    ours = [f"fleetmend.{module.name}" for module in pkgutil.iter_modules(fleetmend.__path__)]
    ours.remove("fleetmend.workflows")
    return SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules(*ours, "pydantic_core"))
