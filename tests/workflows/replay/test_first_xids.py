"""Runs that began before the table held NVIDIA's whole catalog: one paged for Xid 37, and one restarted for 144."""

import gzip
import json

import pytest
from temporalio.client import WorkflowHistory

from fleetmend.workers.replay import replayer
from tests.workflows.replay.test_replay import HISTORIES


@pytest.mark.parametrize("xid", [37, 144])
async def test_run_replays_with_the_verdict_that_it_began_with(xid):
    saved = json.loads(gzip.decompress((HISTORIES / f"first-xids-{xid}.json.gz").read_bytes()))
    workflow_id = saved["events"][0]["workflowExecutionStartedEventAttributes"]["workflowId"]

    replayed = await replayer(distrust_ours=False).replay_workflow(WorkflowHistory.from_json(workflow_id, saved))

    assert replayed.replay_failure is None
