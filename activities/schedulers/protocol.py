"""What runbooks need of Kubernetes or Slurm. Every method is safe to repeat, and returns within seconds.

A method that writes reads the node first, judges what it read, and writes only if that has not changed since.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Protocol, TypeVar

from fleetmend.activities.errors import Permanent
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.node_work import GpuAgents, SharedJobs
from fleetmend.contracts.nodes import Claim, DrainOrder, DrainState, Node, NodePhase, Workloads
from fleetmend.contracts.requests import FaultReason
from fleetmend.diagnosis.alerts.inventory import node_names
from fleetmend.diagnosis.ownership import why_not_ours

T = TypeVar("T")

# Up to this many nodes are read one by one, so that their cost does not follow the size of the fleet.
FEW = 200
_AT_ONCE = 10


class Scheduler(Protocol):
    async def find_node(self, vm: Machine) -> Node | None: ...

    async def get_node(self, name: str) -> Node | None: ...

    async def all_nodes(self) -> list[Node]:
        """For many alerts or a large workload, never for one node."""

    async def nodes_of(self, workload: str) -> list[str]:
        """The sorted names of the nodes that run a Slurm job, given its id, or pods, given `namespace/selector`."""

    async def marked_nodes(self) -> list[Node]:
        """Every node that carries a mark of ours."""

    async def workloads(self, name: str, *, with_holds: bool = False) -> Workloads:
        """What a drain would remove or wait for. `with_holds` may cost more calls."""

    async def steer_away(self, claim: Claim) -> None:
        """Makes the node the scheduler's last choice, and takes no capacity. The cordon undoes it."""

    async def stop_steering(self, claim: Claim) -> None: ...

    async def waiters(self, pool: str) -> list[Claim]:
        """One for each node that work is steered away from."""

    async def cordon(self, claim: Claim, phase: NodePhase) -> Node:
        """Cordon and mark in one write. Another hold's mark is taken over; someone else's cordon is noted.

        Refuses a node that is gone, has another uid or opts out, and one that has this hold's mark but
        that a person has uncordoned since.
        """

    async def set_phase(self, claim: Claim, phase: NodePhase) -> Node:
        """Only on a node that passes `require_ours`."""

    async def drain(self, order: DrainOrder, *, has_local_ssd: bool = False, backs_up: bool = False) -> DrainState:
        """One look at a node that passes `require_ours`. Removes nothing while any obstacle is hopeless."""

    async def uncordon(self, claim: Claim) -> Node | None:
        """Undo this hold's marks, all of them, and the cordon if it is ours. Anything else stays."""

    # A scheduler that forgets nothing and suspends no job can inherit the rest.

    async def look_after(self, claim: Claim) -> Node | None:
        """A look at a node that we hold, which also puts back whatever of ours the scheduler has dropped."""
        return await self.get_node(claim.node)

    async def sweep(self) -> None:
        """The same for nodes whose runs have ended, and clears up after those that a person has put back."""
        return

    async def pause_gpu_agents(self, claim: Claim) -> GpuAgents:
        """Tells the scheduler's own agents that hold the GPUs open to leave a node that passes `require_ours`."""
        return GpuAgents()

    async def resume_gpu_agents(self, claim: Claim) -> None:
        """Whoever has the node now."""
        return

    async def declare_ready(self, claim: Claim) -> SharedJobs:
        """Tells the runs on the other nodes of its suspended jobs that only this one's act is left."""
        return SharedJobs()

    async def shared_jobs(self, claim: Claim) -> SharedJobs:
        return SharedJobs()


class ReportsHosts(Protocol):
    """A scheduler that reports a host to Google for us."""

    async def report_host(self, claim: Claim, reasons: Sequence[FaultReason], request_id: str) -> Node:
        """One write, never repeated: raises OutcomeUnknown if its reply is lost.

        Writes nothing if the node has a report requested already, or carries this request id.
        """


def require_ours(claim: Claim, node: Node | None) -> Node:
    if why_not := why_not_ours(claim, node):
        raise Permanent(*why_not, fix="Start a new run if the fault is still there.")
    assert node is not None
    return node


async def nodes_named(scheduler: Scheduler, names: Collection[str]) -> list[Node]:
    wanted = {spelling for name in names for spelling in node_names(name)}
    if len(names) > FEW:
        return [node for node in await scheduler.all_nodes() if node.name in wanted]
    return await one_by_one(scheduler.get_node, wanted)


async def one_by_one(read: Callable[[T], Awaitable[Node | None]], keys: Iterable[T]) -> list[Node]:
    room = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(key: T) -> Node | None:
        async with room:
            return await read(key)

    return [node for node in await asyncio.gather(*map(in_turn, keys)) if node]
