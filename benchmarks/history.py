"""How long a machine's page and a year's report take, with 10,000 machines on record.

Run it with `python -m benchmarks.history [MACHINES]`.
"""

import asyncio
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import yaml
from temporalio.client import Client

from benchmarks.stage import isolate_environment
from fleetmend.client.connection import connect
from fleetmend.client.events import events_of
from fleetmend.client.journal import FLEET
from fleetmend.client.records import write_record
from fleetmend.config.settings import Config
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.history import JournalEntry
from fleetmend.contracts.records import Outage, RunLine, SentCall
from fleetmend.contracts.results import RunStatus
from fleetmend.workers.embedded.server import embedded_server

RUNS_EACH, TRIES = 2, 3


def repair(number: int, dice: random.Random) -> RunLine:
    began, path = datetime.now(UTC) - timedelta(days=dice.uniform(1, 364)), f"projects/p/zones/z/instances/gpu-{number}"
    host = "".join(f"/{part:032x}" for part in (number // 500, number // 18, dice.randrange(10_000)))
    status = {"run_id": f"gpu-{number}.triage-gpu-fault.0a1b2c3d", "runbook": "triage-gpu-fault", "target": path}
    status |= {
        "pool": "a",
        "outcome": "repaired",
        "reason": "host_replaced",
        "node_state": "returned",
        "summary": "x" * 300,
    }
    phases = dict.fromkeys(("queued", "awaiting_approval", "draining", "backing_up", "repairing", "validating"), 600)
    answer = {"gate": "0a1b2c3d", "action": "x" * 150, "approved": True, "by": "on-call", "at": began.isoformat()}
    machine = MachineRef(key=path, pool="a", node=f"gpu-{number}", domain=host[:66], host=host, accelerators=8)
    return RunLine(
        execution=(execution := str(uuid.uuid4())),
        status=RunStatus.model_validate(
            status
            | {"started_at": began, "execution": execution, "phase_seconds": phases, "details": {"approvals": [answer]}}
        ),
        began_at=began,
        ended_at=began + timedelta(hours=1),
        evidence_at=began,
        sent=(SentCall(action="reportHostAsFaulty", at=began),),
        host=host,
        gpu_serials=tuple(f"{dice.randrange(10**13):013}" for _ in range(8)),
        faults=("x" * 100,),
        cause=f"Xid {dice.choice((48, 79, 94, 119))}",
        backup=f"gs://backups/{path}",
        outage=Outage(since=began, machine=machine),
    )


async def fill(temporal: Client, machines: int) -> None:
    """As runs would have, on the days on which they ended."""
    dice, numbers = random.Random(1), iter(range(machines))

    async def writer() -> None:
        for number in numbers:
            lines = [repair(number, dice) for _ in range(RUNS_EACH)]
            await write_record(temporal, key := lines[0].status.target, lines)
            for event in events_of(key, lines):
                await FLEET.write(temporal, JournalEntry(events=(event.gist(),)), event.ended_at)

    await asyncio.gather(*(writer() for _ in range(8)))


def measure(config: Path, machines: int) -> None:
    fleetmend = [sys.executable, "-m", "fleetmend", "--config", str(config)]
    with subprocess.Popen([*fleetmend, "gateway"], stderr=subprocess.PIPE, text=True) as gateway:
        try:
            assert gateway.stderr is not None
            url = next(found[1] for line in gateway.stderr if (found := re.search(r"ready on (\S+)", line)))
            with httpx.Client(base_url=url, trust_env=False, timeout=120, headers={"Accept": "text/html"}) as http:
                for path in ("/machines/gpu-7", "/report?since=30d", "/report?since=365d", "/map"):
                    took = [http.get(path).raise_for_status().elapsed.total_seconds() for _ in range(TRIES)]
                    print(f"{path}: median {statistics.median(took):.2f} s, slowest {max(took):.2f} s")
        finally:
            gateway.kill()
    began = time.monotonic()
    said = subprocess.run([*fleetmend, "report", "--since", "365d"], capture_output=True, text=True, check=True).stdout
    assert said.replace(",", "").startswith(f"{RUNS_EACH * machines} faults"), said[:100]
    print(f"fleetmend report --since 365d: {time.monotonic() - began:.2f} s")


async def main(root: Path, machines: int) -> None:
    keys = {"state_dir": str(root / "state"), "gateway": {"listen": "127.0.0.1:0"}}
    (root / "fleetmend.yaml").write_text(yaml.safe_dump(keys))
    async with embedded_server(root / "state"):
        await fill((await connect(Config.model_validate(keys))).temporal, machines)
        await asyncio.to_thread(measure, root / "fleetmend.yaml", machines)


if __name__ == "__main__":
    isolate_environment()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 10_000))
