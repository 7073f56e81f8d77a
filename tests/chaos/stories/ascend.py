"""Faults of an Ascend SuperPoD."""

from fleetmend import PingmeshFault
from tests.chaos.stories.subject import AFTER_ANY_RESEND, SOON, Subject

BROKEN_NPU = 2


def pingmesh(site, name, *, whole_node):
    number = str(len(site.ascend.super_pods))
    site.ascend.add_super_pod(number, [name, f"{name}-peer"], npus=6)
    node = site.ascend[name]
    node.node.add_pod(name)
    node.break_fabric() if whole_node else node.break_npu(BROKEN_NPU, until_reset=True)
    return Subject(
        request=PingmeshFault(target=name, pool="atlas"),
        key=name,
        aliases=(f"fleetmend-super-pod-{number}",),
        node=node.node,
        cure=("evict", SOON, node.mend) if whole_node else ("reset-card", AFTER_ANY_RESEND, node.mend),
    )
