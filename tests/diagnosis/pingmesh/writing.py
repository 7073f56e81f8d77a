"""Writes results as NodeD does, for a SuperPoD with planted faults. It shares no code with the readers."""

import json
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 2, 9, 0, tzinfo=UTC)
CSV_HEADER = (
    "pingTaskId,srcType,srcAddr,dstType,dstAddr,minDelay,maxDelay,avgDelay,minLossRate,maxLossRate,avgLossRate,"
    "timestamp\n"
)


@dataclass
class State:
    """What is wrong during one round. An NPU is (node, physical id)."""

    npus: dict = field(default_factory=dict)
    """Percent lost, by NPU."""
    paths: dict = field(default_factory=dict)
    """Percent lost, by (source, target)."""
    absent: set = field(default_factory=set)
    unsampled: set = field(default_factory=set)
    restarted: set = field(default_factory=set)
    fabrics: set = field(default_factory=set)
    uplinks: set = field(default_factory=set)
    planes: set = field(default_factory=set)
    down: set = field(default_factory=set)
    silent: set = field(default_factory=set)
    no_storage: set = field(default_factory=set)

    def lost(self, source, target):
        nodes = {source[0], target[0]}
        cut = len(nodes) > 1 and (nodes & self.uplinks or source[1] in self.planes)
        if cut or nodes & self.down or nodes & self.fabrics:
            return 100
        return max(self.npus.get(source, 0), self.npus.get(target, 0), self.paths.get((source, target), 0))


class Pod:
    def __init__(self, generation, size=4, *, npus=16, prefix="n", id="0", spacing=10.0, zone=0, seed=0):
        self.mesh, self.npus, self.id, self.spacing, self.zone = generation == "mesh", npus, id, spacing, zone
        self.servers = {f"{prefix}{index}": index * 5 % 48 for index in range(size)}
        self.random = random.Random(seed)
        self.states = []

    def run(self, rounds, state=None, **faults):
        self.states += [state or State(**faults)] * rounds
        return self

    @property
    def now(self):
        return START + timedelta(seconds=self.spacing * len(self.states))

    def sdid(self, node, npu):
        return self.servers[node] * 2**22 + npu // 2 * 2**18 + npu % 2 * 2**16 + npu

    def address(self, node, npu):
        return f"192.{self.servers[node]}.{2 + npu % 2}.{199 - npu}"

    def topology(self):
        nodes = {
            node: {"NodeName": node, "DeviceMap": {str(npu): str(self.sdid(node, npu)) for npu in range(self.npus)}}
            for node in self.servers
        }
        return json.dumps({"SuperPodID": self.id, "NodeDeviceMap": nodes})

    def tasks(self, node, npu):
        if not self.mesh:
            return [(0, [(node, (npu + 2) % self.npus)])]
        inside = [(node, other) for other in range(self.npus) if other != npu]
        twins = [(other, npu) for other in self.servers if other != node]
        return [(0, inside), (1, twins)] if twins else [(0, inside)]

    def _rounds(self, node):
        beat = list(self.servers).index(node) / len(self.servers)
        for index, state in enumerate(self.states):
            if node not in state.down | state.silent:
                npus = [npu for npu in range(self.npus) if (node, npu) not in state.absent]
                self.random.shuffle(npus)
                at = START + timedelta(seconds=self.spacing * (index + beat))
                yield index, state, at, [] if node in state.no_storage else npus

    def log(self, node):
        lines = []
        began = dict.fromkeys(range(self.npus), -500)
        for index, state, at, npus in self._rounds(node):
            at += timedelta(hours=self.zone)
            prefix = (
                f"[INFO]     {at:%Y/%m/%d %H:%M:%S.%f} 2532    filewriter/file_manager.go:103    "
                if self.mesh
                else f"[{at:%Y-%m-%d %H:%M:%S.%f}][INFO]     162     filewriter/file_manager.go:200    "
            )
            config = '&types.HccspingMeshConfig{Activate:"on", TaskInterval:1}'
            lines.append(f"{prefix}uid: {self.id:a>64}, config: {config}\n")
            for npu in npus:
                source = (node, npu)
                began[npu] = index - 1 if source in state.restarted else began[npu]
                for task, targets in self.tasks(node, npu):
                    lines.append(f"{prefix}physicID: {npu}, taskID: {task}, DestNum: {len(targets)}\n")
                    lines += [prefix + self._record(state, source, to, 10 * (index - began[npu])) for to in targets]
        return "".join(lines).encode()

    def _record(self, state, source, target, total):
        cycles = 0 if source in state.unsampled else 10
        lost = state.lost(source, target) if cycles else 0
        time = 12 if cycles * 10 > lost else -1
        return (
            f'{{"source_addr":"{self.address(*source)}","target_addr":"{self.address(*target)}",'
            f'"suc_pkt_num":{cycles * 10 - lost},"fail_pkt_num":{lost},"max_time":{time},"min_time":{time},'
            f'"avg_time":{time},"tp95_time":{time},"reply_stat_num":{cycles},"ping_total_num":{total}}}\n'
        )

    def csv(self, node):
        lines = [CSV_HEADER]
        for _, state, at, npus in self._rounds(node):
            for place, npu in enumerate(npus):
                source, target = (node, npu), (node, (npu + 2) % self.npus)
                lost = 0 if source in state.unsampled else state.lost(source, target)
                delay = 0 if source in state.unsampled else -1 if lost == 100 else 12
                rate, stamp = f"{lost / 100:.3f}", int(at.timestamp() * 1000) + place // 6
                cells = (0, 0, self.sdid(*source), 0, self.sdid(*target), *[delay] * 3, *[rate] * 3, stamp)
                lines.append(",".join(map(str, cells)) + "\n")
        return "".join(lines).encode()

    def copy_to(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        for node in self.servers:
            (folder / f"{node}.log").write_bytes(self.log(node))
        return folder
