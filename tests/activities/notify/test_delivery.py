"""From `announce` to a channel, on a real Temporal server."""

import asyncio
import contextlib
import logging
import os
import uuid

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import CancelledError
from temporalio.testing import ActivityEnvironment
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from fleetmend.activities.notify.activities import MOST_AT_ONCE, NotifyActivities
from fleetmend.activities.notify.records import SentNotices
from fleetmend.config.settings import Config
from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.notices import Notice
from fleetmend.workers.interceptors import FleetmendInterceptor
from fleetmend.workers.sandbox import workflow_runner
from fleetmend.workflows.engine.children import announce
from fleetmend.workflows.system.notice import Notifier
from tests.activities.notify.conftest import Inbox
from tests.drill import eventually

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise, on import


@workflow.defn
class Caller:
    @workflow.run
    async def run(self, notices: list[Notice]) -> list[str | None]:
        return await asyncio.gather(*map(announce, notices))


@workflow.defn
class Impatient:
    @workflow.run
    async def run(self, notice: Notice) -> bool:
        announcing = asyncio.create_task(announce(notice))
        await asyncio.sleep(0)
        announcing.cancel()
        await asyncio.gather(announcing, return_exceptions=True)
        await workflow.sleep(0.1)
        return announcing.cancelled()


def notice(event="needs_human", incident="one", **fields):
    incident += os.environ["PYTEST_CURRENT_TEST"]  # the tests share a server
    return Notice(event=event, incident=incident, **{"summary": "gpu-1 did not come back."} | fields)


class Office:
    def __init__(self, temporal):
        self.temporal, self.queue = temporal, f"notices-{uuid.uuid4().hex}"
        self._worker = contextlib.AsyncExitStack()

    async def serve(self, *channels, speedup=300, slots=100, **keys):
        await self.stop()
        keys |= {"notify": channels, "speedup": speedup, "pool_defaults": {"gce": {"credentials": "anonymous"}}}
        activities = NotifyActivities(Config.model_validate(keys))
        await self._worker.enter_async_context(
            Worker(
                self.temporal,
                task_queue=self.queue,
                workflows=[Caller, Impatient, Notifier],
                activities=[activities.find_audience, activities.deliver_notice],
                interceptors=[FleetmendInterceptor()],
                workflow_runner=UnsandboxedWorkflowRunner(),
                max_concurrent_activities=slots,
                max_cached_workflows=0,
            )
        )

    async def stop(self):
        await self._worker.aclose()

    async def announce(self, *notices, caller=None):
        caller = caller or uuid.uuid4().hex
        return await self.temporal.execute_workflow(Caller.run, list(notices), id=caller, task_queue=self.queue)

    def handle(self, notice_id):
        return self.temporal.get_workflow_handle(notice_id, result_type=SentNotices)

    async def outcome(self, notice_id):
        return {
            each.channel: each.problem or each.delivered for each in (await self.handle(notice_id).result()).channels
        }

    async def deliver(self, notice):
        return await self.outcome(*await self.announce(notice))


@pytest.fixture
async def office(connection):
    office = Office(connection.temporal)
    yield office
    await office.stop()


@pytest.fixture
def other():
    with Inbox() as inbox:
        yield inbox


async def test_webhook_gets_the_notice_with_an_id_and_a_link(office, inbox):
    await office.serve({"webhook": inbox.url}, gateway={"public_url": "https://mend.example/"})
    fields = {"run_id": "a b/c", "target": "gpu-1", "next_step": "Run `fleetmend status`.", "facts": {"Xid": "79"}}

    [notice_id] = await office.announce(notice(**fields))

    assert await office.outcome(notice_id) == {"notify.0 (webhook)": True}
    assert inbox.messages == [
        fields
        | {"id": notice_id, "event": "needs_human", "summary": "gpu-1 did not come back."}
        | {"link": "https://mend.example/runs/a%20b%2Fc", "owner": None}
    ]


async def test_each_incident_and_kind_is_sent_once_whoever_announces_it(office, inbox):
    await office.serve({"webhook": inbox.url})
    long = notice(incident="é" * 2000)

    first = await office.announce(notice(), notice(), notice("repaired"), long)
    for notice_id in filter(None, first):
        await office.outcome(notice_id)
    second = await office.announce(notice(summary="Other words."), long)

    assert (first.count(None), second) == (1, [None, None])
    assert sorted(inbox.events()) == ["needs_human", "needs_human", "repaired"]


async def test_reset_of_the_caller_neither_repeats_nor_loses_a_pending_notice(office, inbox):
    await office.serve({"webhook": inbox.url})
    inbox.fail()
    [notice_id] = await office.announce(notice(), caller=office.queue)

    await office.temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=office.temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=office.queue),
            workflow_task_finish_event_id=4,
            request_id=str(uuid.uuid4()),
        )
    )

    assert await office.temporal.get_workflow_handle(office.queue).result() == [None]
    inbox.recover()
    await office.outcome(notice_id)
    assert len(inbox.messages) == 1


async def test_caller_that_is_cancelled_while_announcing_sees_that_and_the_notice_still_goes(office, inbox):
    await office.serve({"webhook": inbox.url})

    assert await office.temporal.execute_workflow(Impatient.run, notice(), id=office.queue, task_queue=office.queue)
    await eventually(lambda: inbox.messages)


async def test_channel_gets_only_the_events_that_it_names(office, inbox):
    await office.serve({"webhook": inbox.url, "events": "Needs-Human", "name": "pager"})

    assert await office.deliver(notice("repaired")) == {}
    assert await office.deliver(notice("needs_human")) == {"pager": True}


async def test_server_errors_are_retried_with_the_same_id(office, inbox):
    await office.serve({"webhook": inbox.url})
    inbox.fail(500, times=2)

    await office.deliver(notice())

    assert inbox.attempts == inbox.messages * 3 != []


async def test_refused_notice_arrives_after_a_restart_with_a_mended_url(office, inbox, other):
    other.fail(404)
    await office.serve({"webhook": other.url})
    [notice_id] = await office.announce(notice())
    await eventually(lambda: other.attempts)

    await office.serve({"webhook": inbox.url})

    assert await office.outcome(notice_id) == {"notify.0 (webhook)": True}
    assert len(inbox.messages) == 1


@pytest.mark.parametrize("kind", ["webhook", "apprise"])
async def test_hanging_channel_holds_up_neither_the_caller_nor_another_channel(office, inbox, other, kind):
    other.hang()
    stuck = other.url if kind == "webhook" else f"json://{other.address}/?rto=600"
    many = 2 * MOST_AT_ONCE
    await office.serve({kind: stuck}, {"webhook": inbox.url}, slots=MOST_AT_ONCE + 2, deadlines={"request": "10m"})

    await office.announce(*(notice(incident=str(number)) for number in range(many)))

    await eventually(lambda: len(inbox.messages) == many and len(other.attempts) == MOST_AT_ONCE)
    other.recover()
    await eventually(lambda: len(other.messages) == many)


async def test_dead_channels_are_given_up_by_name_and_no_url_is_in_history_or_logs(office, inbox, other, caplog):
    caplog.set_level(logging.DEBUG)
    other.fail(403)
    await office.serve(
        {"webhook": inbox.url, "name": "live"},
        {"webhook": other.url},
        {"apprise": f"mmost://{other.address}/{other.secret}"},
        {"apprise": f"nosuch://{other.secret}/{other.secret}"},
        speedup=30_000,
    )

    [notice_id] = await office.announce(notice())

    outcome = await office.outcome(notice_id)
    assert outcome.pop("live") is True
    assert ["HTTP 403" in problem for problem in outcome.values()] == [True, True, False]
    history = await office.handle(notice_id).fetch_history()
    written = repr([event.SerializeToString() for event in history.events]) + caplog.text
    assert "notify.3 (apprise) was not notified: Apprise cannot use its URL" in caplog.text
    assert not any(secret in written for secret in (inbox.secret, other.secret, other.address))
    sandbox = workflow_runner(distrust_ours=True)
    await Replayer(workflows=[Notifier], workflow_runner=sandbox, data_converter=data_converter).replay_workflow(
        history
    )


async def test_cancelling_a_notice_ends_its_retries(office, inbox):
    await office.serve({"webhook": inbox.url})
    inbox.fail()
    [notice_id] = await office.announce(notice())
    await eventually(lambda: inbox.attempts)

    await office.handle(notice_id).cancel()

    with pytest.raises(WorkflowFailureError) as ended:
        await office.outcome(notice_id)
    assert isinstance(ended.value.cause, CancelledError)


async def test_pending_notice_finds_its_channel_after_the_config_is_reordered(inbox, other):
    channels = [{"webhook": inbox.url, "events": ["needs_human"]}, {"webhook": other.url, "events": ["repaired"]}]
    before, after = (NotifyActivities(Config(notify=order)) for order in (channels, channels[::-1]))
    [parcel] = (await before.find_audience(notice())).parcels(notice())

    await ActivityEnvironment().run(after.deliver_notice, parcel)

    assert (inbox.events(), other.events()) == (["needs_human"], [])
