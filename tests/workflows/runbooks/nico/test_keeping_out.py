"""--keep-out holds the host in NICo, wherever the run stands, and no later run lifts it."""

from datetime import UTC, datetime

import pytest

from fleetmend import ReleaseRequest
from fleetmend.client.guard import post
from fleetmend.contracts.guard import Ask, Finish, GuardMessage, MachineRef
from fleetmend.contracts.nico import KEEP_OUT_SOURCE
from tests.activities.notify.conftest import inbox as inbox
from tests.drill import ending, eventually
from tests.workflows.runbooks.nico.test_release import blocked_on, released, start
from tests.workflows.runbooks.nico.test_release_fixes import approve
from tests.workflows.runbooks.nvlink.support import DEGRADED, HEALTHY
from tests.workflows.runbooks.nvlink.support import check as check

pytestmark = pytest.mark.slow


async def counted(drill):
    return [(holder.machine, holder.state) for holder in (await drill.client.guard(fresh=True)).holders]


@pytest.mark.parametrize(("answer", "reason"), [("reject", "rejected"), ("cancel", "cancelled")])
async def test_host_stays_out_until_a_person_gives_it_back(site, serve_site, answer, reason):
    host, _ = released(site, "dpu")
    drill = await serve_site(site)
    await drill.reaches(run_id := await start(drill, host), "awaiting_approval")

    await getattr(drill.client, answer)(run_id, by="ops", keep_out=True)

    result = await drill.result(run_id)
    assert (ending(result), "--force" in result.next_step) == (("stopped", reason, "held"), True)
    site.unblock("dpu")
    await eventually(lambda: host.state == "Ready")
    assert ending(await drill.result(await start(drill, host))) == ("stopped", "kept_out", "held")
    assert (host.allocatable, await counted(drill)) == (False, [(host.id, "held")])
    await drill.client.run(ReleaseRequest(target=host.id, force=True, reason="looked at"))
    assert (host.allocatable, await counted(drill)) == (True, [])


async def test_release_that_goes_on_after_a_cancel_is_held_before_the_host_is_ready(site, serve_site):
    site.assign(host := site.add_host())
    site.block("dpa", host)
    drill = await serve_site(site)
    await approve(drill, run_id := await start(drill, host, start_release=True), "Release instance")
    await blocked_on(drill, run_id)

    await drill.client.cancel(run_id, by="ops", keep_out=True)

    await eventually(lambda: KEEP_OUT_SOURCE in host.reports)
    site.unblock("dpa")
    assert ending(await drill.result(run_id)) == ("stopped", "kept_out", "held")
    assert (host.state, host.allocatable, await counted(drill)) == ("Ready", False, [(host.id, "held")])


async def test_hosts_of_a_degraded_partition_stay_out_although_it_recovers(check, site, drill):
    domain = site.add_domain(3)
    partition = domain.add_partition(domain.hosts[:2], health=DEGRADED)
    await drill.reaches(run_id := await check.start(domain), "watching")

    await drill.client.cancel(run_id, by="ops", keep_out=True)

    assert ending(await drill.result(run_id)) == ("stopped", "cancelled", "held")
    partition.health = HEALTHY
    assert (await check.run(domain)).node_state == "held"
    assert [host.allocatable for host in domain.hosts] == [False, False, True]
    await check.budget_is((domain.uuid, "held"))
    await drill.client.run(ReleaseRequest(target=domain.uuid, force=True, reason="looked at"))
    assert [host.allocatable for host in domain.hosts] == [True] * 3


async def test_release_of_a_domain_leaves_a_keep_out_that_a_hosts_own_run_made(check, site, drill):
    domain = site.add_domain(2)
    domain.add_partition(domain.hosts, health=DEGRADED)
    await drill.reaches(run_id := await check.start(domain), "watching")
    await drill.client.cancel(run_id, by="ops", keep_out=True)
    await drill.result(run_id)
    pool = (await drill.client.guard(fresh=True)).holders[0].pool
    now, alone = datetime.now(UTC), (MachineRef(key=domain.hosts[0].id, pool=pool),)
    held = Ask(hold_id="h", run_id="ended", machines=alone, at=now, evidence_at=now, purpose="follow")
    await post(drill.temporal, drill.guard, [GuardMessage(guard=drill.guard, event=held)])
    await drill.client.guard(fresh=True)
    await post(
        drill.temporal, drill.guard, [GuardMessage(guard="", event=Finish(hold_id="h", at=now, reason="r", keep=True))]
    )

    await drill.client.run(ReleaseRequest(target=domain.uuid, force=True, reason="looked at"))

    assert [host.allocatable for host in domain.hosts] == [False, True]
