"""Recording the histories of runs that alerts start, and of the workflows around them."""

from datetime import UTC, datetime

from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Source
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.alerts.sources import delivery_from
from fleetmend.simulator import Fleet
from fleetmend.workers.registry import runbooks
from tests.activities.notify.conftest import Inbox
from tests.drill import SPEEDUP, Drill, config_keys, eventually
from tests.workflows.system.intake.conftest import ROUTES, alert, delivery

# name: (the Xids of gpu-0, gpu-1…, the config, the reason that gpu-0's run ends with, whose history is kept)
BRANCHES = {
    "alert-reported": ([79], {}, "moved_to_new_host", "run"),
    "alert-restarted": ([48], {"mode": "approve"}, "restarted", "run"),
    "alert-unknown": ([999], {}, "unknown_xid", "run"),
    "alert-shared": ([79, 79, 79], {}, "shared_fault", "run"),
    "alert-planned": ([79], {"mode": "observe"}, "observe_mode", "run"),
    "intake": ([149, 145, 145], {}, "restarted", "intake"),
    "intake-shared": ([79, 79, 79], {}, "shared_fault", "intake"),
    "shadow": ([79], {"mode": "observe"}, "observe_mode", "shadow"),
    "notice": ([999], {}, "unknown_xid", "notice"),
}


async def record(connection, root, name):
    xids, keys, reason, whose = BRANCHES[name]
    with Fleet(root, speedup=SPEEDUP, project=f"replay-{name}") as fleet, Inbox() as inbox:
        for n in range(len(xids)):
            fleet.add_vm(f"gpu-{n}", local_ssds=0).host = f"/block/rack/host-{n}"
        drill, keys = Drill(connection, fleet), keys | {"routes": ROUTES, "notify": [{"webhook": inbox.url}]}
        await drill.serve(**keys)
        models = {name: runbook.request_model for name, runbook in runbooks().items()}
        sent = delivery_from(Source.ALERTMANAGER, delivery(*(alert(f"gpu-{n}", xid) for n, xid in enumerate(xids))))
        router = Router(Config.model_validate(config_keys(fleet, **keys)), models)
        await drill.client.deliver(router.batches(sent, datetime.now(UTC)))
        run_id = (await eventually(drill.client.list))[0].run_id
        if keys.get("mode") == "approve":
            await drill.reaches(run_id, "awaiting_approval")
            await drill.client.approve(run_id, by="ops")
        result = await drill.result(run_id)
        assert result.reason == reason
        if notice := result.details.get("notice"):
            await drill.temporal.get_workflow_handle(notice).result()
        await drill.stop_worker()
    ids = {"run": run_id, "intake": f"{drill.queue}-intake.sim", "shadow": f"{drill.queue}-shadow", "notice": notice}
    return await drill.history(ids[whose])
