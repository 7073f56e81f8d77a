"""One look at a draining node: evict what may go, and say what holds the rest. Nothing is deleted or forced."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from fleetmend.activities.schedulers.kubernetes.client import KubeApi, KubeReply
from fleetmend.activities.schedulers.kubernetes.digests import budget_from, pod_from
from fleetmend.activities.schedulers.kubernetes.errors import admission_rule, describe, from_reply
from fleetmend.contracts.nodes import MOST_WORKLOADS, DrainOrder, DrainState, Node, Obstacle
from fleetmend.diagnosis import pods as judge
from fleetmend.diagnosis.pods import DisruptionBudget, Pod

CALLS_AT_ONCE = 16
T = TypeVar("T")
R = TypeVar("R")


async def pods_in_the_way(api: KubeApi, node: str, *, saves_empty_dirs: bool) -> list[Pod]:
    listed = api.each("/api/v1/pods", fieldSelector=f"spec.nodeName={node}")
    pods = [pod_from(raw, saves_empty_dirs=saves_empty_dirs) async for raw in listed]
    return [pod for pod in pods if pod.in_the_way]


async def drain(
    api: KubeApi,
    node: Node,
    order: DrainOrder,
    present: Sequence[Pod],
    evicted: Mapping[str, list[str]],
    remember: Callable[[Mapping[str, list[str]]], Awaitable[object]],
) -> DrainState:
    """`evicted` is what earlier looks asked to `remember`."""
    now, returned = datetime.now(UTC), [pod for pod in present if judge.is_replacement(pod, evicted)]
    pods = [pod for pod in present if pod not in returned]
    to_evict = [pod for pod in pods if order.evict and not pod.leaving]
    waiting = [judge.still_there(pod, node, now) for pod in pods if pod.leaving or not order.evict]

    # The server would name a pod with two budgets only after the pod's neighbours had gone.
    budgets = await budgets_around(api, to_evict + returned)
    # A pod that stays goes down with its VM, which its budget must allow as it would an eviction.
    held = [pod for pod in returned if any(budget.holds(pod) for budget in budgets)]
    waiting += [judge.held_by_budget(pod, budgets) for pod in held]
    hopeless = [obstacle for pod in to_evict for obstacle in judge.forbidden_by(order, pod)]
    hopeless += filter(None, (judge.under_several(pod, budgets) for pod in to_evict))
    if hopeless:
        return DrainState(remaining=len(pods + held), obstacles=judge.gravest(hopeless + waiting))

    if (owners := judge.owners_that_may_return(to_evict, present, node, order)).keys() - evicted.keys():
        await remember({**owners, **evicted})
    replies = await _for_each(to_evict, lambda pod: _evict(api, pod))
    answered = [(pod, reply) for pod, reply in zip(to_evict, replies, strict=True) if reply.status != 404]
    # Read again, since our own evictions change the figures.
    budgets = await budgets_around(api, [pod for pod, reply in answered if _blames_budget(reply)])
    obstacles = waiting + [_outcome(pod, reply, node, budgets) for pod, reply in answered]
    names = tuple(map(str, returned[:MOST_WORKLOADS]))
    return DrainState(remaining=len(obstacles), obstacles=judge.gravest(obstacles), returned=names)


async def _evict(api: KubeApi, pod: Pod) -> KubeReply:
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        # A StatefulSet's next pod has the same name, on another node.
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    return await api.request("POST", _eviction_path(pod), eviction, accept=(400, 403, 404, 409, 422, 429, 500))


def _outcome(pod: Pod, reply: KubeReply, node: Node, budgets: Sequence[DisruptionBudget]) -> Obstacle:
    if reply.ok:
        return judge.just_evicted(pod, node)
    if _blames_budget(reply):
        return judge.held_by_budget(pod, budgets)
    if rule := admission_rule(reply):
        return judge.refused(pod, f"{rule} refuses")
    if _has_cause(reply, "NamespaceTerminating"):
        return judge.refused(pod, "its namespace is being deleted, which will remove it")
    if reply.status == 409:
        return judge.refused(pod, "it changed or was replaced at that moment")
    if reply.status in (429, 500):
        return judge.refused(pod, f"Kubernetes answered HTTP {reply.status}")
    raise from_reply(reply, describe("POST", _eviction_path(pod)))


def _blames_budget(reply: KubeReply) -> bool:
    # A 429 without that cause is throttling. Two budgets give a 500, and one in a bad state a 403.
    return (
        _has_cause(reply, "DisruptionBudget")
        or (reply.status == 500 and "more than one PodDisruptionBudget" in reply.message)
        or (reply.status == 403 and reply.message.startswith("poddisruptionbudget"))
    )


def _has_cause(reply: KubeReply, reason: str) -> bool:
    return any(cause.get("reason") == reason for cause in reply.causes)


def _eviction_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction"


async def budgets_around(api: KubeApi, pods: Iterable[Pod]) -> list[DisruptionBudget]:
    paths = sorted({f"/apis/policy/v1/namespaces/{pod.namespace}/poddisruptionbudgets" for pod in pods})
    lists = await _for_each(paths, api.items)
    return [budget_from(raw) for listed in lists for raw in listed]


async def _for_each(items: Iterable[T], call: Callable[[T], Awaitable[R]]) -> list[R]:
    """Every call has ended before an error is raised, so that no eviction outlives the look."""
    slots = asyncio.Semaphore(CALLS_AT_ONCE)

    async def in_turn(item: T) -> R:
        async with slots:
            return await call(item)

    results = []
    for result in await asyncio.gather(*map(in_turn, items), return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
