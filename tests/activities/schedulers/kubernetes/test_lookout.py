import asyncio
from types import SimpleNamespace

import pytest

from fleetmend.activities.errors import Denied
from fleetmend.activities.schedulers.kubernetes.lookout import NodeLookout


class Watched:
    def __init__(self, mishap):
        self.mishap, self.is_over = mishap, asyncio.Event()

    async def changes(self, is_wanted, on_deletion, on_a_gap):
        on_a_gap()
        self.wanted = lambda: is_wanted("gpu-1")
        self.at_first = self.wanted()
        self.is_over.set()
        self.mishap(on_a_gap)
        yield await asyncio.Future()


def lose_events(on_a_gap):
    on_a_gap()


def refuse(on_a_gap):
    raise Denied("scheduler_forbidden", "No.")


@pytest.mark.parametrize("mishap", [lose_events, refuse])
async def test_order_to_cordon_a_new_node_does_not_outlive_a_gap_in_which_it_may_have_been_carried_out(mishap):
    lookout = NodeLookout(scheduler := Watched(mishap))

    lookout.expect(SimpleNamespace(claim=SimpleNamespace(node="gpu-1")))
    await scheduler.is_over.wait()
    await lookout.close()

    assert (scheduler.at_first, scheduler.wanted()) == (True, False)
