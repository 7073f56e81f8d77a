"""When things happen on the API server, by a watch that is the same for us and for the peer."""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping

from benchmarks.processes import until
from fleetmend.simulator.cluster import Cluster
from fleetmend.simulator.cluster.api import Json
from fleetmend.simulator.cluster.threads import Threads


class Observations:
    """By node name, in seconds since the epoch."""

    def __init__(self) -> None:
        self.cordoned: dict[str, float] = {}
        self.returned: dict[str, float] = {}
        self.last_pod_gone: dict[str, float] = {}

    def node_changed(self, kind: str, node: Json) -> None:
        name = node["metadata"]["name"]
        if node["spec"].get("unschedulable"):
            self.cordoned.setdefault(name, time.time())
        elif name in self.cordoned:
            self.returned.setdefault(name, time.time())

    def pod_changed(self, kind: str, pod: Json) -> None:
        if kind == "DELETED":
            self.last_pod_gone[pod["spec"]["nodeName"]] = time.time()


async def last_of(times: Mapping[str, float], nodes: Collection[str], what: str) -> float:
    await until(lambda: all(node in times for node in nodes), f"{what} of {len(nodes)} nodes")
    return max(times[node] for node in nodes)


@contextlib.contextmanager
def watching(cluster: Cluster, *, pods: bool = False) -> Iterator[Observations]:
    seen, threads = Observations(), Threads()
    with contextlib.closing(cluster.connect("bench")) as api:
        threads.watch(api, "/api/v1/nodes", lambda _: None, seen.node_changed)
        if pods:
            threads.watch(api, "/api/v1/pods", lambda _: None, seen.pod_changed)
        try:
            yield seen
        finally:
            threads.stop()
            api.end_watches()
            threads.join()
    threads.raise_error()
