"""How long `pingmesh diagnose` takes over 48 logs of 20 MiB, start-up included, and its peak memory. Linux only.

Run it with `python -m benchmarks.pingmesh_logs`. It needs 1 GB in the temporary folder.
"""

import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.diagnosis.pingmesh.writing import Pod, State

NODES, SIZE, RUNS = 48, 20 << 20, 3
SITUATIONS = ("ring, a dead NPU", "mesh, healthy", "mesh, four faults and stray loss", "mesh, L2 down")


def state(situation: str, chance: random.Random) -> State:
    if "dead NPU" in situation:
        return State(npus={("n7", 5): 100})
    if "L2" in situation:
        return State(planes=set(range(16)), npus={("n7", 5): chance.randint(20, 60)})
    if "healthy" in situation:
        return State()
    # No two rounds are alike, so none is judged by the one before.
    stray = {((f"n{node}", 0), (f"n{node}", chance.randint(1, 15))): 1 for node in range(NODES)}
    npus = {("n7", 5): 100, ("n9", 2): chance.randint(20, 60)}
    return State(npus=npus, paths=stray, uplinks={"n11"}, down={"n30"})


def write(folder: Path, situation: str) -> None:
    pod = Pod(situation.split(",")[0], NODES)
    chance = random.Random(7)
    pod.run(8 if pod.mesh else 80)
    early = {node: pod.log(node) for node in pod.servers}
    for _ in range(8):
        pod.run(1, state(situation, chance))
    for node in pod.servers:
        # Earlier rounds are repeated to fill the file. The command does not read that far back.
        end = pod.log(node)
        (folder / f"{node}.log").write_bytes((early[node] * (SIZE // len(early[node])) + end)[-SIZE:])
    (folder / "super-pod-0.json").write_text(pod.topology())


def measure(*arguments: str) -> tuple[float, float, float, bytes]:
    began = time.monotonic()
    with subprocess.Popen([Path(sys.executable).with_name("fleetmend"), *arguments], stdout=subprocess.PIPE) as run:
        output = run.stdout.read() if run.stdout else b""
        _, _, usage = os.wait4(run.pid, 0)
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output


def main() -> None:
    print(f"start-up alone: {min(measure('pingmesh', 'diagnose', '--help')[0] for _ in range(RUNS)):.1f} s")
    for situation in SITUATIONS:
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own: a child's peak memory starts from its parent's.
            writer = multiprocessing.Process(target=write, args=(Path(folder), situation))
            writer.start()
            writer.join()
            seconds, cpu, megabytes, output = sorted(
                measure("pingmesh", "diagnose", folder, "--json") for _ in range(RUNS)
            )[1]
        found = ", ".join(finding["kind"] for finding in json.loads(output)["findings"])
        print(f"{situation}: {seconds:.1f} s ({cpu:.1f} s of CPU), {megabytes:.0f} MB; found {found or 'nothing'}")


if __name__ == "__main__":
    main()
