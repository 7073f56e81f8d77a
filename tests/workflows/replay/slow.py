"""Recording the histories of triage-slow-workload."""

from fleetmend.simulator import Fleet
from tests.drill import SPEEDUP, Drill
from tests.workflows.runbooks.stragglers.conftest import Training

# name: (the slow VM, the suspect, the reason that the run ends with, whether the report's history is kept instead)
BRANCHES = {
    "straggler": (2, 2, "stragglers_reported", False),
    "straggler-report": (2, 2, "stragglers_reported", True),
    "straggler-innocent": (2, 1, "migration_did_not_help", False),
    "straggler-none": (2, 9, "no_stragglers", False),
}


async def record(connection, root, name):
    slow, suspect, reason, of_the_report = BRANCHES[name]
    with Fleet(root, speedup=SPEEDUP, project=f"replay-{name}") as fleet:
        drill = Drill(connection, fleet)
        training = Training(drill, fleet)
        job = training.begin({slow: 0.5}, detect=False)
        training.suspect(suspect)
        await training.serve()
        run_id = await training.start(target=[vm.path for vm in training.members])
        if reason != "no_stragglers":
            await drill.reaches(run_id, "awaiting_approval")
            job.leave(training.vms[suspect])
            await drill.client.approve(run_id, by="ops")
        result = await drill.result(run_id)
        assert result.reason == reason
        await drill.stop_worker()
    return await drill.history(result.details["runs"][0] if of_the_report else run_id)
