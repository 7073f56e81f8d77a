"""The one sandbox that the worker and the replayer share, so that a replay proves something about the worker."""

import importlib
import pkgutil

from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

import fleetmend


def workflow_runner(*, distrust_ours: bool = False) -> SandboxedWorkflowRunner:
    """A site's own runbooks are sandboxed. Ours are with `distrust_ours`, as the replay tests do.

    The sandbox imports every module that it guards again for each run, which took most of a busy worker's time.
    """
    # While a workflow runs, the SDK puts a proxy in sys.modules, on which this library's first import crashes.
    importlib.import_module("cryptography.exceptions")
    ours = ["fleetmend"]
    if distrust_ours:
        ours = [f"fleetmend.{m.name}" for m in pkgutil.iter_modules(fleetmend.__path__) if m.name != "workflows"]
    return SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules(*ours, "pydantic_core"))
