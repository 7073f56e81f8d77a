import uuid

import httpx
import pytest
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleSpec

from fleetmend import NicoDiagnosis
from fleetmend.config.settings import Config
from fleetmend.contracts.results import RunStatus
from fleetmend.diagnosis.report import report
from fleetmend.simulator.nico import machine_id
from fleetmend.workers.gateway.board.rendering import findings_as_html
from fleetmend.workers.gateway.server import running_gateway
from tests.activities.notify.conftest import inbox as inbox
from tests.cli.conftest import shell as shell
from tests.drill import ending, eventually
from tests.workflows.system.intake.conftest import alert, delivery

IB_WAIT = "Waiting for IB config to be removed (Reason: Configuration mismatch: GUID 946dae03002ac100)"


async def run(drill, **request):
    return await drill.result((await drill.client.start(NicoDiagnosis(**request))).run_id)


def stick(site, host):
    instance = site.assign(host)
    host.set_state("Assigned/WaitingForNetworkReconfig", IB_WAIT, above_sla=True)
    return instance


@pytest.fixture
def pool():
    # A site's run is known by its pool, and the tests share a server.
    return f"site-{uuid.uuid4().hex[:8]}"


@pytest.mark.slow
async def test_an_instance_its_machine_and_the_site_are_diagnosed_in_every_mode(either_site, serve_site, pool, inbox):
    stuck, sound = either_site.add_domain(2).hosts
    instance = stick(either_site, stuck)
    drill = await serve_site(either_site, pools={pool: either_site.pool_config()}, notify=[{"webhook": inbox.url}])

    for target, mode in ((instance.id, "observe"), (stuck.id, "approve"), ("", "auto")):
        result = await run(drill, target=target, mode=mode, pool=pool)

        assert ending(result) == ("diagnosed", "ib_config_not_removed", "untouched")
        (finding,) = result.details["findings"]
        assert finding["command"] == f"nico-admin-cli -f json machine show {stuck.id}"
        assert (finding["owner"], result.details.get("owner")) == ("ufm", "ufm" if target else None)
        text = report(await drill.client.status(result.run_id))
        assert all(finding[key] in text for key in ("kind", "evidence", "fix", "command"))
        assert "8 in all, 4 usable, 4 in use" in text
        on_the_board = findings_as_html(result.details)
        assert (finding["command"] in on_the_board, "`" in on_the_board) == (True, False)
    well = await run(drill, target=sound.id)

    assert (well.reason, well.details["findings"], well.next_step) == ("no_findings", [], "")
    assert either_site.writes() == inbox.messages == []


@pytest.mark.slow
async def test_what_cannot_be_diagnosed_is_refused_by_name(site, serve_site, pool):
    drill = await serve_site(site, pools={pool: site.pool_config("expired")})
    machine, instance = machine_id(), str(uuid.uuid4())

    no_machine, no_instance = (
        await run(drill, target=machine, pool="site"),
        await run(drill, target=instance, pool="site"),
    )
    no_pool, no_entry = await run(drill), await run(drill, pool=pool)

    assert ending(no_machine) == ("refused", "machine_not_found", "untouched")
    assert machine in no_machine.summary
    assert (no_instance.reason, no_pool.reason) == ("instance_gone", "ambiguous_target")
    assert instance in no_instance.summary
    assert "machine id" in no_instance.next_step
    assert (no_entry.outcome, "expired" in no_entry.summary) == ("refused", True)


@pytest.mark.slow
async def test_a_schedule_tells_each_owner_once_a_day(site, serve_site, pool, inbox):
    *stuck, failed, _ = site.add_hosts(4)
    for host in stuck:
        stick(site, host)
    channels = [{"webhook": inbox.url, "owners": ["ufm", "scout"]}]
    drill = await serve_site(site, pools={pool: site.pool_config()}, notify=channels)
    action = ScheduleActionStartWorkflow("diagnose-nico", {"pool": pool}, id=pool, task_queue=drill.queue)
    schedule = await drill.temporal.create_schedule(pool, Schedule(action=action, spec=ScheduleSpec()))

    async def sweep():
        before = (await schedule.describe()).info.num_actions

        async def started():
            # Temporal drops a trigger that comes while the last run is open, or in the same second.
            if (info := (await schedule.describe()).info).num_actions > before:
                return info.recent_actions[-1].action.workflow_id
            return await schedule.trigger()

        return await drill.result(await eventually(started))

    try:
        await sweep()
        failed.set_state("Failed/NVMECleanFailed")

        async def told_of_both():
            return len((await sweep()).details["findings"]) == 2

        await eventually(told_of_both)
        await eventually(lambda: len(inbox.messages) >= 2)
    finally:
        await schedule.delete()

    assert sorted(message["summary"] for message in inbox.messages) == [
        f"Pool {pool} has disk_wipe_failed on {failed.id}.",
        f"Pool {pool} has ib_config_not_removed on 2 hosts.",
    ]


@pytest.mark.slow
async def test_an_alert_that_names_no_machine_finds_it_and_tells_its_owner(site, serve_site, pool, inbox):
    host, _ = site.add_hosts(2)
    stick(site, host)
    route = {"match": {"alertname": "NicoMachinesStuckAboveSLAWarning"}, "runbook": "diagnose-nico", "pool": pool}
    keys = {"pools": {pool: site.pool_config()}, "routes": [route], "gateway": {"listen": "127.0.0.1:0"}}
    drill = await serve_site(site, **keys, notify=[{"webhook": inbox.url, "owners": "ufm"}])
    body = delivery(alert(None, err_code=None, **route["match"]))

    async with (
        running_gateway(drill.client, Config.model_validate(keys | {"mode": "auto"})) as url,
        httpx.AsyncClient(trust_env=False) as http,
    ):
        (await http.post(f"{url}/v1/alerts/alertmanager", json=body)).raise_for_status()
        (message,) = await eventually(lambda: inbox.messages)

    assert (message["event"], host.id in message["summary"]) == ("diagnosed", True)
    assert (await drill.result(message["run_id"])).reason == "ib_config_not_removed"


@pytest.mark.slow
def test_it_needs_no_config_where_the_admin_cli_works(site, shell):
    host, _ = site.add_hosts(2)
    instance = stick(site, host)
    shell.environment |= site.cli_environment()

    command = shell.run("run", "diagnose-nico", instance.id)

    assert command.code == 0, command.err
    for text in ("1. ib_config_not_removed (owner: ufm)", host.id, IB_WAIT, "counted from the hosts"):
        assert text in command.out


def test_another_runbooks_idea_of_findings_is_left_to_json():
    status = RunStatus(run_id="r", runbook="theirs", target="t", details={"findings": ["a text"], "gaps": 3})

    assert "a text" not in report(status)
