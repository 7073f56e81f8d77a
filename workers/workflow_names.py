"""The name under which Temporal knows a workflow class."""

import contextlib
import inspect

from temporalio.client import ScheduleActionStartWorkflow


def workflow_name(cls: type) -> str | None:
    """None unless the class itself has `@workflow.defn`."""
    for method in filter(inspect.iscoroutinefunction, vars(cls).values()):
        # The SDK has no public way to ask, but a schedule's action holds the name of the run method that it is given.
        with contextlib.suppress(ValueError):
            return ScheduleActionStartWorkflow(method, id="unused", task_queue="unused").workflow
    return None
