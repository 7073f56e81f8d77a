from datetime import timedelta

import pytest

from fleetmend import FaultReport
from fleetmend.contracts.guard import BREAKER
from fleetmend.workers.gateway import metrics
from tests.drill import eventually
from tests.workers.gateway.support import ALERTS, Scrape, bearer, group

pytestmark = pytest.mark.slow


async def scrape_when(http, condition):
    async def look():
        scrape = Scrape(await http.get("/metrics", headers=bearer("am")))
        return scrape if condition(scrape) else None

    return await eventually(look)


async def test_replicas_tell_the_same_story_of_a_repair(drill, fleet, open_gateway):
    first, second = await open_gateway(), await open_gateway()
    run_id = await drill.start(fleet.add_vm("gpu-1", local_ssds=0), mode="approve")

    waiting = await scrape_when(first, lambda s: s("open_runs", phase="awaiting_approval") and s("slots_used"))
    assert [waiting("slots_used", pool="sim", slot=slot) for slot in ("out_of_service", "disrupting")] == [1, 0]
    assert (waiting("slots_cap", pool="", slot="out_of_service"), waiting("accelerators_out_of_service")) == (10, 8)
    assert waiting("runs_total", runbook="report-faulty-host", pool="sim", outcome="repaired") == 0
    lapses = (await drill.client.status(run_id)).gate.expires_at.timestamp()
    await scrape_when(second, lambda s: s("approval_expiry_timestamp_seconds", pool="sim", run_id=run_id) == lapses)

    await drill.client.approve(run_id)
    await drill.result(run_id)
    await drill.client.pause("firmware", pool="sim")

    def settled(s):
        return s("runs_total") and s("pauses", pool="sim") and not s("open_runs") and not s("slots_used")

    scrapes = [await scrape_when(http, settled) for http in (first, second, first)]
    for scrape in scrapes:
        assert scrape("runs_total") == scrape("runs_total", pool="sim", outcome="repaired") == 1
        assert scrape("phase_seconds_count", phase="awaiting_approval") == 1
        assert (scrape("breaker_tripped"), scrape("temporal_up")) == (0, 1)
        assert scrape("approval_expiry_timestamp_seconds") is None
        assert all(sample.name.startswith("fleetmend_") for sample in scrape.samples)
    [hours] = {scrape("accelerator_hours_out_of_service_total", pool="sim") for scrape in scrapes}
    assert hours > 0
    assert (await scrape_when(await open_gateway(), lambda s: s("temporal_up")))("runs_total") == 0

    await drill.client.pause("a storm", by=BREAKER)
    await scrape_when(first, lambda s: s("breaker_tripped") == s("pauses", pool="") == 1)


async def test_workers_are_counted_by_queue_until_their_last_poll_is_old(drill, http, monkeypatch):
    def workers(*counts):
        queues = (drill.queue, drill.guard, f"{drill.queue}.default")
        return scrape_when(http, lambda s: tuple(s("workers", queue=queue) for queue in queues) == counts)

    await workers(0, 0, 0)
    await drill.serve(pool={"site": "elsewhere"})
    await workers(1, 1, 0)
    await drill.serve()
    await workers(1, 1, 1)

    await drill.stop_worker()
    monkeypatch.setattr(metrics, "LONGEST_SILENCE", timedelta(seconds=1))
    await workers(0, 0, 0)


async def test_alerts_are_counted_by_disposition_and_deliveries_by_status(drill, http):
    await drill.serve()
    await http.post(ALERTS, json=group("gpu-1"))
    await http.post(ALERTS, json=group("gpu-1", "gpu-2", name="Other"), headers=bearer("am"))
    await http.post(ALERTS, json=group("no-such-node"), headers=bearer("am"))

    scrape = await scrape_when(http, lambda s: s("alerts_total") == 3)

    assert scrape("alerts_total", pool="", fate="unmatched") == 2
    assert scrape("alerts_total", pool="sim", fate="unknown_target") == 1
    assert [scrape("deliveries_total", source="alertmanager", status=status) for status in ("200", "401")] == [2, 1]
    listed = (await http.get("/v1/alerts", headers=bearer("watcher"))).json()
    assert listed["counts"] == {"unmatched": 2, "unknown_target": 1}
    assert (listed["alerts"][0]["pool"], listed["alerts"][0]["fate"]) == ("sim", "unknown_target")


async def test_run_of_an_unknown_runbook_adds_no_label_value(drill, http):
    class Odd(FaultReport):
        runbook = "anything-at-all"

    run_id = (await drill.client.start(Odd(target="gpu-odd"))).run_id
    await scrape_when(http, lambda s: s("open_runs", runbook="(other)") == 1)
    await drill.temporal.get_workflow_handle(run_id).terminate()

    scrape = await scrape_when(http, lambda s: s("runs_total", runbook="(other)", outcome="stopped") == 1)

    assert "anything" not in str(scrape.samples)


async def test_status_from_a_newer_worker_costs_only_its_own_metric(drill, http):
    memo = {"status": {"phase": "levitating"}}
    await drill.temporal.start_workflow("report-faulty-host", id=drill.queue, task_queue=drill.queue, memo=memo)

    scrape = await scrape_when(http, lambda s: s("open_runs") is None)

    assert (scrape("temporal_up"), scrape("breaker_tripped")) == (1, 0)
