"""The one workflow runner that the worker and the replayer share, so that a replay proves something about the worker.

A site's own runbooks run in Temporal's sandbox. Ours do only in the replay tests: the sandbox imports every module
that it guards again for each run, which took two thirds of a busy worker's time.
"""

import importlib
import pkgutil
from collections.abc import Collection
from typing import Any

from temporalio.worker import UnsandboxedWorkflowRunner, WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

import fleetmend
from fleetmend.workers.registry import workflow_classes
from fleetmend.workers.workflow_names import workflow_name

_VENDOR_LIBRARIES = (
    "google.cloud.compute_v1",
    "apprise",
    "asyncssh",
    "kubernetes.aio.client",
    "kubernetes.aio.config",
    "grpc",
    "cryptography.x509",
)


class _Runner(WorkflowRunner):
    def __init__(self, sandbox: WorkflowRunner, trusted: Collection[str | None]) -> None:
        self._sandbox, self._plain, self._trusted = sandbox, UnsandboxedWorkflowRunner(), trusted

    def prepare_workflow(self, defn: Any) -> None:
        # The sandbox swaps sys.modules for a proxy while it runs, which breaks a first import in another thread.
        for library in _VENDOR_LIBRARIES:
            importlib.import_module(library)
        self._sandbox.prepare_workflow(defn)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        return (self._plain if det.info.workflow_type in self._trusted else self._sandbox).create_instance(det)


def workflow_runner(workflows: Collection[type] = (), *, distrust_ours: bool = False) -> WorkflowRunner:
    """For `workflows`, or else for all that are installed."""
    workflows = workflows or workflow_classes()
    trusted = [each for each in workflows if each.__module__.startswith("fleetmend.") and not distrust_ours]
    if len(trusted) == len(workflows):
        return UnsandboxedWorkflowRunner()
    ours = [module.name for module in pkgutil.iter_modules(fleetmend.__path__)]
    passed = [f"fleetmend.{name}" for name in ours if name != "workflows" or not distrust_ours]
    restrictions = SandboxRestrictions.default.with_passthrough_modules(*passed, "pydantic_core")
    return _Runner(SandboxedWorkflowRunner(restrictions=restrictions), {workflow_name(each) for each in trusted})
