"""Which pods a drain may evict, and why each of the others is still there. The rules are `kubectl drain`'s."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from fleetmend.contracts.nodes import MOST_WORKLOADS, DrainOrder, Node, Obstacle, Workload, Workloads
from fleetmend.contracts.text import some

JOB_LABEL = "fleetmend/job"
MOST_OBSTACLES = 5
GRAVEST_FIRST = (
    "bare_pod",
    "empty_dir",
    "disruption_budget",
    "eviction_refused",
    "kubelet_dead",
    "finalizer",
    "tolerates_cordon",
    "terminating",
    "running",
)


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    phase: str = "Running"
    ready: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)
    controller: str | None = None
    """Its kind."""
    controller_name: str = ""
    mirror: bool = False
    empty_dirs: tuple[str, ...] = ()
    """The names of those on disk that hold data."""
    given_up: tuple[str, ...] = ()
    """More of those, which its owner says may be lost."""
    finalizers: tuple[str, ...] = ()
    tolerates_cordon: bool = False
    created: datetime | None = None
    grace_ends: datetime | None = None
    """Set once it is being deleted."""
    grace_seconds: int | None = None
    """Of that deletion. The kubelet sets it to 0 when the containers have stopped."""

    def __str__(self) -> str:
        return f"pod {self.namespace}/{self.name}"

    @property
    def owner(self) -> str:
        return f"{self.controller} {self.namespace}/{self.controller_name}"

    @property
    def leaving(self) -> bool:
        return self.grace_ends is not None

    @property
    def in_the_way(self) -> bool:
        # A DaemonSet or the kubelet would only put its pod back.
        stays = self.controller == "DaemonSet" or self.mirror or JOB_LABEL in self.labels
        return not stays and self.phase not in ("Succeeded", "Failed")


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def met_by(self, labels: Mapping[str, str]) -> bool:
        among, present = labels.get(self.key) in self.values, self.key in labels
        answers = {"In": among, "NotIn": not among, "Exists": present, "DoesNotExist": not present}
        return answers.get(self.operator, False)


@dataclass(frozen=True)
class DisruptionBudget:
    namespace: str
    name: str
    selector: tuple[Requirement, ...] | None
    """None selects nothing; an empty one selects the whole namespace."""
    healthy: int | None = None
    """None until the disruption controller has looked at this version of the budget."""
    needed: int = 0
    allowed: int = 0
    frees_unready: bool = False

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def covers(self, pod: Pod) -> bool:
        if self.selector is None or self.namespace != pod.namespace:
            return False
        return all(requirement.met_by(pod.labels) for requirement in self.selector)

    def holds(self, pod: Pod) -> bool:
        if pod.phase == "Pending" or not self.covers(pod):
            return False
        if not pod.ready and (self.frees_unready or 0 < self.needed <= (self.healthy or 0)):
            return False
        return not self.allowed


def workloads_of(pods: Iterable[Pod], kubelet_dir: str, budgets: Sequence[DisruptionBudget] = ()) -> Workloads:
    def workload(pod: Pod) -> Workload:
        if pod.leaving:  # nothing of it is ours to lose, or can still be saved
            return Workload(name=str(pod), uid=pod.uid)
        volumes = f"{kubelet_dir.rstrip('/')}/pods/{pod.uid}/volumes/kubernetes.io~empty-dir"
        scratch = tuple(f"{volumes}/{name}" for name in pod.empty_dirs)
        tight = under_several(pod, budgets) or any(budget.holds(pod) for budget in budgets)
        held = held_by_budget(pod, budgets).summary if tight else None
        return Workload(
            name=str(pod),
            uid=pod.uid,
            bare=pod.controller is None,
            scratch=scratch,
            held=held,
            gives_up_scratch=bool(pod.given_up),
            may_return=pod.tolerates_cordon and pod.controller is not None,
        )

    found = sorted((workload(p) for p in pods if p.in_the_way), key=lambda w: (not w.scratch, not w.bare, w.name))
    return Workloads(total=len(found), listed=tuple(found[:MOST_WORKLOADS]))


def forbidden_by(order: DrainOrder, pod: Pod) -> list[Obstacle]:
    """What evicting this pod would lose that the order does not give up."""
    found = []
    if pod.controller is None and not order.bare:
        summary = f"{pod} has no controller, so nothing would run it again"
        fix = "Have its owner delete it, or set `drain.bare: true` for the pool."
        found.append(Obstacle(reason="bare_pod", summary=summary, fix=fix, hopeless=True))
    if pod.empty_dirs and not order.any_scratch and pod.uid not in order.saved:
        summary = f"{pod} has data in emptyDir {some(pod.empty_dirs)} that eviction would destroy"
        fix = "Have its owner delete it, or set `drain.empty_dirs: save` or `drain.empty_dirs: delete` for the pool."
        found.append(Obstacle(reason="empty_dir", summary=summary, fix=fix, hopeless=True))
    return found


def owners_that_may_return(
    to_evict: Iterable[Pod], present: Sequence[Pod], node: Node, order: DrainOrder
) -> dict[str, list[str]]:
    """The controllers whose pods get past the cordon, each with the uids of those that it has on the node now."""
    # One that names its node needs no toleration, and shows itself only by arriving.
    passing = [pod for pod in to_evict if pod.controller and (pod.tolerates_cordon or _came_after_cordon(pod, node))]
    # Nothing would save a replacement's volumes.
    owners = {pod.owner for pod in passing if order.any_scratch or not pod.empty_dirs}
    return {owner: [pod.uid for pod in present if pod.owner == owner] for owner in sorted(owners)}


def is_replacement(pod: Pod, evicted: Mapping[str, Sequence[str]]) -> bool:
    """Evicting it would only bring another, so it stays, as a DaemonSet's pod does."""
    return pod.owner in evicted and pod.uid not in evicted[pod.owner] and not pod.leaving


def under_several(pod: Pod, budgets: Iterable[DisruptionBudget]) -> Obstacle | None:
    covering = [str(budget) for budget in budgets if budget.covers(pod)]
    if len(covering) < 2 or pod.phase == "Pending":  # budgets are not asked about a Pending pod
        return None
    summary = f"{pod} is under several disruption budgets ({some(covering)}), and Kubernetes evicts no such pod"
    fix = "Change their selectors so that only one covers the pod."
    return Obstacle(reason="disruption_budget", summary=summary, fix=fix, hopeless=True)


def held_by_budget(pod: Pod, budgets: Sequence[DisruptionBudget]) -> Obstacle:
    """For a pod whose eviction was refused in a budget's name."""
    if several := under_several(pod, budgets):
        return several
    budget = next((budget for budget in budgets if budget.covers(pod)), None)
    fix = "Relax that disruption budget, or make more of its pods healthy."
    if budget is None:
        summary = f"{pod} was held by a disruption budget that has changed since"
    elif budget.healthy is None:
        summary = f"{pod} is held by disruption budget {budget}, which Kubernetes has not evaluated yet"
        fix = "Check that the cluster's disruption controller is running."
    else:
        figures = f"{budget.healthy} healthy, {budget.needed} needed, {budget.allowed} disruptions allowed"
        summary = f"{pod} is held by disruption budget {budget} ({figures})"
    return Obstacle(reason="disruption_budget", summary=summary, fix=fix)


def refused(pod: Pod, why: str) -> Obstacle:
    fix = "Ask the pod's owner to move it, or the cluster's owners to allow the eviction."
    return Obstacle(reason="eviction_refused", summary=f"{pod} could not be evicted: {why}", fix=fix)


def just_evicted(pod: Pod, node: Node) -> Obstacle:
    return _came_back(pod, node) or _terminating(f"{pod} was evicted and is shutting down")


def still_there(pod: Pod, node: Node, now: datetime) -> Obstacle:
    """For a pod that this look did not evict."""
    if pod.grace_ends is None:
        fix = "Wait for it to finish, or ask its owner to stop it."
        return Obstacle(reason="running", summary=f"{pod} is still {pod.phase.lower()}", fix=fix)
    overdue, stopped = now > pod.grace_ends, pod.grace_seconds == 0
    finalizers = f"finalizer {some(pod.finalizers)}"
    also = f", and it has {finalizers}" if pod.finalizers else ""
    if overdue and not stopped and not node.ready:
        summary = f"{pod} is past its grace period, but node {node.name} is not Ready to confirm that it stopped{also}"
        fix = "Revive the kubelet; or make sure that the pod's processes are dead, and force its deletion."
        return Obstacle(reason="kubelet_dead", summary=summary, fix=fix)
    if pod.finalizers and (overdue or stopped):
        fix = "Check the controller that owns that finalizer; fleetmend never removes one."
        return Obstacle(reason="finalizer", summary=f"{pod} is held by {finalizers}", fix=fix)
    when = f"{'ended' if overdue else 'ends'} at {pod.grace_ends:%Y-%m-%d %H:%M:%S} UTC"
    return _came_back(pod, node) or _terminating(f"{pod} is shutting down; its grace period {when}{also}")


def gravest(obstacles: Iterable[Obstacle]) -> tuple[Obstacle, ...]:
    """One of each kind before a second of any, so that many alike cannot hide another."""

    def gravity(obstacle: Obstacle) -> tuple[bool, int, str]:
        return not obstacle.hopeless, GRAVEST_FIRST.index(obstacle.reason), obstacle.summary

    ranked = sorted(obstacles, key=gravity)
    firsts = {obstacle.reason: obstacle for obstacle in reversed(ranked)}
    varied = sorted(ranked, key=lambda obstacle: firsts[obstacle.reason] is not obstacle)
    return tuple(sorted(varied[:MOST_OBSTACLES], key=gravity))


def _came_after_cordon(pod: Pod, node: Node) -> bool:
    since = node.mark.since if node.mark else None
    return bool(since and pod.created and pod.created > since)


def _came_back(pod: Pod, node: Node) -> Obstacle | None:
    if not (pod.tolerates_cordon and _came_after_cordon(pod, node)):
        return None
    summary = f"{pod} tolerates the cordon and arrived after it, so its replacement may come back too"
    fix = "Narrow its tolerations so that they leave out node.kubernetes.io/unschedulable."
    return Obstacle(reason="tolerates_cordon", summary=summary, fix=fix)


def _terminating(summary: str) -> Obstacle:
    return Obstacle(
        reason="terminating", summary=summary, fix="Give it longer, or see its events and the kubelet's log."
    )
