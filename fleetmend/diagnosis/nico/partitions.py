"""What a partition's resiliency mode and health mean, after NVIDIA's "Partition Health" page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleetmend.contracts.nico import Host, LiveGpu, LivePartition
from fleetmend.contracts.nvlink import Condition, Gpu, Partition
from fleetmend.contracts.text import inert

FULL, ADAPTIVE, USER_ACTION = "FULL_BANDWIDTH", "ADAPTIVE_BANDWIDTH", "USER_ACTION_REQUIRED"
PARKED = "NO_NVLINK"
NOT_LISTED = "NOT_LISTED"
"""Our word for the health of a partition that GPUs name and the controller's list leaves out."""
AILING = ("DEGRADED", "DEGRADED_BW", PARKED)
OPERATIONAL = (Condition.HEALTHY, Condition.DEGRADED)


@dataclass(frozen=True)
class PartitionVerdict:
    condition: Condition
    kind: str
    meaning: str
    fix: str = ""

    @property
    def operational(self) -> bool | None:
        return None if self.condition is Condition.UNKNOWN else self.condition in OPERATIONAL


_HEALTHY = PartitionVerdict(Condition.HEALTHY, "nvlink_partition_healthy", "It has all its GPUs and all its bandwidth.")
_GPUS_PARKED = PartitionVerdict(
    Condition.DEGRADED,
    "nvlink_gpus_parked",
    "It is operational: some GPUs may be parked, and the rest have full bandwidth.",
    "Keep multi-GPU jobs off the parked GPUs, and have their links and the trunk links checked.",
)
_SLOWER = PartitionVerdict(
    Condition.DEGRADED,
    "nvlink_bandwidth_degraded",
    "It is operational: trunk links are missing, and all GPUs communicate more slowly.",
    "Have the missing trunk links and their switch trays checked.",
)
_AWAITS_A_PERSON = replace(
    _SLOWER,
    kind="nvlink_user_action_required",
    fix="In this mode the controller waits for a person: have the trunk links repaired, or ask for fewer GPUs in NICo.",
)
_DOWN = PartitionVerdict(
    Condition.UNHEALTHY,
    "nvlink_partition_unhealthy",
    "It is not operational: a switch is lost, or the fabric has failed internally.",
    "Check the domain's switch trays and NMX-C's log. Change partitions only through NICo, which undoes other edits.",
)
_UNKNOWN = PartitionVerdict(
    Condition.UNKNOWN,
    "nvlink_health_unknown",
    "That is neither healthy nor faulty.",
    "A new partition can take a while to report. If this lasts, ask NMX-C.",
)

PAGE = {
    (FULL, "HEALTHY"): _HEALTHY,
    (FULL, "DEGRADED"): _GPUS_PARKED,
    (FULL, "UNHEALTHY"): _DOWN,
    (ADAPTIVE, "HEALTHY"): _HEALTHY,
    (ADAPTIVE, "DEGRADED_BANDWIDTH"): _SLOWER,
    (ADAPTIVE, "UNHEALTHY"): _DOWN,
    (USER_ACTION, "HEALTHY"): _HEALTHY,
    (USER_ACTION, "DEGRADED_BANDWIDTH"): _AWAITS_A_PERSON,
    (USER_ACTION, "UNHEALTHY"): _DOWN,
}
# NMX-M never gives the mode, and NICo may set none. No state is operational in one mode and not in another.
_IN_ANY_MODE = {"HEALTHY": _HEALTHY, "DEGRADED": _GPUS_PARKED, "DEGRADED_BANDWIDTH": _SLOWER, "UNHEALTHY": _DOWN}


def judge(mode: str | None, health: str) -> PartitionVerdict:
    # The page's BANDWIDTH is in neither API, and is described in the same words.
    health = "DEGRADED_BANDWIDTH" if health == "BANDWIDTH" else health
    if listed := PAGE.get((mode or "", health)):
        return listed
    verdict = _IN_ANY_MODE.get(health, _UNKNOWN)
    if verdict is not _UNKNOWN and mode in (FULL, ADAPTIVE, USER_ACTION):
        return replace(verdict, meaning=f"{verdict.meaning} NVIDIA does not list this state for this mode.")
    return verdict


def condition_of(partition: Partition) -> Condition:
    return judge(partition.mode, partition.health).condition


def place_gpus(hosts: Sequence[Host], gpus: Sequence[LiveGpu]) -> list[Gpu]:
    owners = _owners(hosts)
    return [Gpu(guid=gpu.guid, host=owners.get(gpu.guid), health=inert(gpu.health, 40)) for gpu in gpus]


def join_partitions(
    domain: str, hosts: Sequence[Host], partitions: Sequence[LivePartition], gpus: Sequence[LiveGpu]
) -> tuple[Partition, ...]:
    """The controller's partitions, with NICo's hosts. Either side's word makes a GPU a member."""
    owners, placed = _owners(hosts), {gpu.guid: gpu for gpu in place_gpus(hosts, gpus)}
    members: dict[int, set[str]] = defaultdict(set, {live.number: set(live.gpu_guids) for live in partitions})
    for gpu in gpus:
        if gpu.partition:
            members[gpu.partition].add(gpu.guid)
    listed, joined = {live.number: live for live in partitions}, []
    for number, guids in sorted(members.items()):
        live = listed.get(number) or LivePartition(number=number, health=NOT_LISTED)
        joined.append(
            Partition(
                domain=domain,
                number=number,
                name=inert(live.name, 80),
                mode=live.mode and inert(live.mode, 40),
                health=inert(live.health, 40),
                operational=judge(live.mode, live.health).operational,
                parked=tuple(placed[guid] for guid in sorted(guids & placed.keys()) if placed[guid].health == PARKED),
                hosts=tuple(sorted({owners[guid] for guid in guids if guid in owners})),
            )
        )
    return tuple(joined)


def _owners(hosts: Sequence[Host]) -> dict[str, str]:
    return {guid: host.id for host in hosts for guid in host.gpu_guids}
