import pytest

from tests.activities.schedulers.slurm.toolkit import toolkit
from tests.drill import FILES, REPORT, SOON, ending, eventually, written

pytestmark = pytest.mark.slow

__all__ = ["toolkit"]


@pytest.fixture
async def serve(drill, slurm):
    async def serve(*, drain=None, **keys):
        await drill.serve(pool={"slurm": slurm.settings, "drain": drain or {}}, **keys)

    await serve()
    return serve


async def test_jobs_are_requeued_and_only_our_drain_is_resumed(drill, fleet, slurm, vm, serve):
    job, at_report = slurm.submit("gpu-1"), []
    fleet.on_request(REPORT, lambda: slurm.reboot("gpu-1"))
    fleet.on_request(
        REPORT, lambda: at_report.append((slurm.state("gpu-1"), slurm.reason("gpu-1"))), after_effect=False
    )

    assert (await drill.run(vm)).outcome == "repaired"
    [(state, reason)] = at_report
    assert (state & {"DRAIN", "ALLOCATED", "MIXED", "COMPLETING"}, reason.split()[0]) == ({"DRAIN"}, "fleetmend:")
    assert (slurm.requeued(job), "DRAIN" in slurm.state("gpu-1"), vm.files()) == (True, False, FILES)


async def test_draining_is_not_taken_for_drained(drill, fleet, slurm, vm, serve):
    job = slurm.submit("gpu-1")
    fleet.on_request(REPORT, lambda: slurm.reboot("gpu-1"))
    await serve(drain={"how": "wait"})
    run_id = await drill.start(vm)

    async def names_the_job():
        return f"job {job}" in (await drill.client.status(run_id)).details.get("progress", "")

    await eventually(names_the_job)
    assert (slurm.job_state(job), fleet.writes()) == ("RUNNING", [])
    slurm.finish(job)

    assert ((await drill.result(run_id)).outcome, written(fleet)) == ("repaired", [REPORT])


async def test_someone_elses_drain_reason_outlasts_the_repair(drill, slurm, vm, serve):
    slurm.drain("gpu-1", "bad DIMM")

    result = await drill.run(vm)

    assert (result.outcome, "bad DIMM" in result.summary) == ("repaired", True)
    assert ("DRAIN" in slurm.state("gpu-1"), slurm.reason("gpu-1")) == (True, "bad DIMM")


async def test_manual_resume_stops_the_run(drill, fleet, slurm, vm, serve):
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    slurm.resume("gpu-1")

    assert ending(await drill.result(run_id)) == ("stopped", "overridden", "returned")
    assert fleet.writes() == []


async def test_resume_frees_the_hold_of_a_terminated_run_and_our_note_goes(drill, slurm, vm, serve):
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    await drill.temporal.get_workflow_handle(run_id).terminate()
    slurm.resume("gpu-1")

    async def is_free():
        return not (await drill.client.guard(fresh=True)).holders

    await eventually(is_free)
    assert slurm.comment("gpu-1") is None


async def test_observe_lists_the_jobs_and_drains_nothing(drill, slurm, vm, serve):
    job = slurm.submit("gpu-1")

    assert f"job {job}" in " ".join((await drill.run(vm, mode="observe")).details["plan"])
    assert ("DRAIN" in slurm.state("gpu-1"), slurm.job_state(job)) == (False, "RUNNING")


async def test_unreachable_controller_means_no_report(drill, fleet, slurm, vm, serve):
    await serve(deadlines={"api": SOON})
    slurm.stop()

    assert ending(await drill.run(vm)) == ("refused", "scheduler_unreachable", "untouched")
    assert fleet.writes() == []


async def test_node_that_cluster_toolkit_will_report_is_not_reported_twice(drill, fleet, slurm, vm, serve):
    slurm.drain("gpu-1", "XID")

    assert ((await drill.run(vm)).reason, fleet.writes()) == ("reported_by_toolkit", [])


async def test_node_whose_reason_is_replaced_during_the_repair_stays_counted(drill, fleet, slurm, vm, serve):
    fleet.on_request(REPORT, lambda: slurm.drain("gpu-1", "bad DIMM"))

    result = await drill.run(vm)

    assert (result.outcome, result.node_state, "validation" in result.details) == ("repaired", "held", True)
    assert (slurm.reason("gpu-1"), len((await drill.client.guard(fresh=True)).holders)) == ("bad DIMM", 1)


async def test_idle_node_that_slurm_is_about_to_power_down_is_refused(drill, fleet, slurm, vm):
    pending = ["sh", "-c", '"$@" | sed "s/ State=IDLE/&+POWER_DOWN/"', "sh"]
    await drill.serve(pool={"slurm": slurm.settings | {"prefix": pending}})

    assert ending(await drill.run(vm)) == ("refused", "powers_down_when_idle", "untouched")
    assert (slurm.state("gpu-1"), fleet.writes()) == ({"IDLE"}, [])


async def test_toolkit_node_returns_after_an_epilog_error_and_slurmsyncs_reason(drill, fleet, toolkit, vm):
    job = toolkit.submit("gpu-1")
    toolkit.fail_an_epilog("gpu-1")
    await drill.serve(pool={"slurm": toolkit.settings})
    meanwhile, vm.repair.depleted = [], True  # the restart can outlast the report's timeout

    def restart():
        meanwhile.append(toolkit.requeued(job))
        toolkit.vm_stops("gpu-1")
        meanwhile.append((toolkit.reason("gpu-1"), toolkit.spared()))
        toolkit.reboot("gpu-1")
        vm.repair.depleted = False

    async def is_spared():
        return "gpu-1" in toolkit.spared()

    fleet.on_request(REPORT, restart)
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    toolkit.reconfigure()
    await eventually(is_spared)
    assert "scontrol reconfigure" in (await drill.client.status(run_id)).gate.data_at_risk
    await drill.client.approve(run_id, by="sam")

    result = await drill.result(run_id)

    assert (result.outcome, result.node_state, vm.files()) == ("repaired", "returned", FILES)
    assert result.details["drain"]["suspended"] == [job]  # until the backup was made
    assert meanwhile == [True, ("Instance terminated", ["gpu-1", "gpu-4"])]
    assert (toolkit.state("gpu-1") & {"DRAIN", "DOWN"}, toolkit.traces("gpu-1")) == (set(), (None, None, ["gpu-4"]))


async def test_host_under_an_exclusive_job_is_reported_before_slurm_deletes_the_vm(drill, fleet, toolkit, vm):
    job, at_report = toolkit.submit_exclusive("gpu-1"), []
    vm.repair.depleted = True  # so that it is not back before a slow power-down deletes it
    await drill.serve(pool={"slurm": toolkit.settings})

    def stop():
        at_report.append((toolkit.job_state(job), toolkit.deleted()))
        toolkit.vm_stops("gpu-1")
        toolkit.wait_until(toolkit.deleted, "the power-down")
        fleet.delete(vm)

    fleet.on_request(REPORT, stop)

    result = await drill.run(vm)

    assert (at_report, written(fleet), result.reason) == ([("SUSPENDED", [])], [REPORT], "vm_deleted")
    assert (toolkit.requeued(job), toolkit.comment("gpu-1"), toolkit.spared()) == (True, None, ["gpu-4"])
    assert ("Someone put" in result.summary, "suspended" in result.summary) == (False, False)
    assert list(fleet.backups.rglob("files-*.tar"))
    assert not (await drill.client.guard(fresh=True)).holders


async def test_two_hosts_of_one_exclusive_job_are_backed_up_before_a_report_with_one_turn(drill, fleet, toolkit, vm):
    second, at_report = fleet.add_vm("gpu-2", files=FILES), []
    job = toolkit.submit_exclusive("gpu-1,gpu-2")
    await drill.serve(pool={"slurm": toolkit.settings}, budget={"disrupting": 1})
    fleet.on_request(REPORT, lambda: at_report.append(len(list(fleet.backups.rglob("files-*.tar")))))
    await drill.reaches(late := await drill.start(second, mode="approve"), "awaiting_approval")

    await drill.reaches(await drill.start(vm), "draining", "the runs on gpu-2")
    assert (toolkit.job_state(job), fleet.writes()) == ("SUSPENDED", [])
    one_backup = len(list(fleet.backups.rglob("files-*.tar")))
    await drill.client.approve(late, by="sam")

    async def both_are_reported():
        return written(fleet).count(REPORT) == 2

    await eventually(both_are_reported)
    assert (one_backup > 0, at_report[0]) == (True, 2 * one_backup)


async def test_report_that_would_cost_another_held_node_its_vm_is_not_sent(drill, fleet, toolkit):
    job = toolkit.submit_exclusive("gpu-2,gpu-3")
    toolkit.drain("gpu-2", "fleetmend: draining hold=h run=ended")
    vm = fleet.add_vm("gpu-3", local_ssds=0)
    await drill.serve(pool={"slurm": toolkit.settings}, deadlines={"backup": "1s"})

    result = await drill.run(vm)

    assert (ending(result), fleet.writes()) == (("needs_human", "job_shared", "held"), [])
    assert f"gpu-2 of job {job}" in result.summary


async def test_node_is_the_last_choice_while_its_run_waits_for_the_budget(drill, fleet, slurm, vm, serve):
    await serve(budget={"out_of_service": 1})
    blocker = await drill.start(fleet.add_vm("gpu-2", local_ssds=0), mode="approve")
    await drill.reaches(blocker, "awaiting_approval")
    run_id = await drill.start(vm)

    async def is_avoided():
        return "Weight=16700001" in slurm.run("scontrol", "show", "node", "gpu-1")

    await eventually(is_avoided)
    await drill.temporal.get_workflow_handle(run_id).terminate()

    async def is_as_it_was():
        return not await is_avoided() and slurm.comment("gpu-1") is None

    await eventually(is_as_it_was)


async def test_job_that_a_refused_report_leaves_suspended_is_named_before_and_after(drill, fleet, toolkit, vm):
    job = toolkit.submit_exclusive("gpu-1")
    await drill.serve(pool={"slurm": toolkit.settings})
    fleet.fail(REPORT, 400)
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    assert f"`scontrol requeue {job}`" in (await drill.client.status(run_id)).gate.data_at_risk
    await drill.client.approve(run_id, by="sam")

    result = await drill.result(run_id)

    assert (result.outcome, toolkit.job_state(job)) == ("needs_human", "SUSPENDED")
    assert result.details["drain"]["suspended"] == [job]
    assert f"Job {job} is still suspended" in result.summary
    assert f"`scontrol requeue {job}`" in result.summary
