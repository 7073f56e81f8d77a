"""The command behind scripts/bench."""

import asyncio
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks import backup, cordon, crowd, drain, memory, overhead, throughput, waiting
from benchmarks.figures import BenchError, Figure, Target
from benchmarks.peers import find_fuse, find_kubectl, find_rclone, find_rulebook
from benchmarks.stage import Bench, isolate_environment
from fleetmend.conda import say_on_stderr as say
from fleetmend.simulator.cluster import Cluster
from fleetmend.simulator.cluster.api import ClusterError
from fleetmend.workers.embedded.errors import EmbeddedError


@dataclass(frozen=True)
class Key:
    measure: Callable[[Bench], Awaitable[Figure]]
    target: Target
    find_peer: Callable[[], Path] | None = None
    by_default: bool = True
    """False if it needs root."""


KEYS = {
    "alert_to_cordon_vs_rulebook": Key(cordon.one_at_a_time, Target(5), find_rulebook),
    "burst_vs_rulebook": Key(cordon.burst, Target(6), find_rulebook),
    "drain_vs_kubectl": Key(drain.measure, Target(1), find_kubectl),
    "repair_overhead": Key(overhead.measure, Target(0.02, at_most=True)),
    "throughput_vs_bare_temporal": Key(throughput.measure, Target(0.6)),
    "worker_rss_mb": Key(memory.measure, Target(600, at_most=True)),
    "waiting_calls_a_minute": Key(waiting.measure, Target(100, at_most=True)),
    "crowded_guard_seconds": Key(crowd.measure, Target(10, at_most=True)),
    "twelve_alerts_in_a_larger_fleet": Key(cordon.in_a_larger_fleet, Target(1.5, at_most=True)),
    "backup_large_vs_rclone": Key(backup.large, Target(2), find_rclone),
    "backup_small_vs_rclone": Key(backup.small, Target(2), find_rclone),
    "backup_rss_mb": Key(backup.memory, Target(300, at_most=True)),
    "backup_large_at_2ms_vs_rclone": Key(backup.large_at_2ms, Target(1), find_fuse, by_default=False),
    "backup_small_at_2ms_vs_rclone": Key(backup.small_at_2ms, Target(2), find_fuse, by_default=False),
}


@click.command(epilog="\b\nKeys:\n" + "\n".join(f"  {name}" for name in KEYS))
@click.argument("names", metavar="[KEY]...", nargs=-1, type=click.Choice(list(KEYS)))
@click.option("--quick", is_flag=True, help="Smaller sizes, for an estimate within 7 minutes.")
@click.option("--json", "as_json", is_flag=True, help="Print one object of key to number.")
def main(names: tuple[str, ...], quick: bool, as_json: bool) -> None:
    """Measure these keys, or all that need no root. A missed target is a result, and exits with 0."""
    chosen = list(dict.fromkeys(names or (name for name, key in KEYS.items() if key.by_default)))
    try:
        if sys.platform != "linux":
            raise BenchError("The benchmarks read CPU time and memory from /proc, so they need Linux.")
        # Now, so that what is missing is not found out after a quarter of an hour.
        for name in chosen:
            if find_peer := KEYS[name].find_peer:
                find_peer()
        isolate_environment()
        # So that `timeout` and the like leave no files behind.
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        values = asyncio.run(_measure(chosen, quick))
    except (BenchError, ClusterError, EmbeddedError) as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        click.echo(json.dumps(values))
        return
    for name, value in values.items():
        click.echo(f"{name:<33}{value:>9g}   {KEYS[name].target.verdict(value)}")


async def _measure(names: Sequence[str], quick: bool) -> dict[str, float]:
    values = {}
    with tempfile.TemporaryDirectory(prefix="fleetmend-bench-") as root, Cluster(Path(root, "cluster")) as cluster:
        for name in names:
            if values:
                cluster.clear()
            say(f"{name} (load {os.getloadavg()[0]:.1f} on {len(os.sched_getaffinity(0))} cores)")
            began = time.monotonic()
            figure = await KEYS[name].measure(Bench(Path(root, name), cluster, quick))
            values[name] = float(f"{figure.value:.3g}")
            for note in [*figure.notes, f"{values[name]:g}, measured in {time.monotonic() - began:.0f} s"]:
                say(f"  {note}")
    return values


if __name__ == "__main__":
    main(prog_name="scripts/bench")
