"""`fleetmend demo`: a real worker process and a real Temporal server, against the simulator."""

import json
import os
import tempfile
from pathlib import Path

import click

from fleetmend.cli.common import run_to_end, say
from fleetmend.cli.options import config_option, json_option
from fleetmend.contracts.errors import FleetmendError
from fleetmend.simulator.cluster import ClusterError
from fleetmend.vendor_cli.demos import compute, ladder, metal, nico, pingmesh, straggler
from fleetmend.vendor_cli.demos.harness import Demo, Viewer
from fleetmend.workers.logs import configure_logging

SCENARIOS: dict[str, Demo] = {
    **compute.SCENARIOS,
    "ladder": ladder.LadderDemo(),
    "metal": metal.MetalDemo(),
    "straggler": straggler.StragglerDemo(),
    **nico.SCENARIOS,
    "pingmesh": pingmesh.PingmeshDemo(),
}


@click.command()
@click.argument("scenario", metavar="[SCENARIO]", type=click.Choice(list(SCENARIOS)), default="alert")
@click.option("--list", "list_only", is_flag=True, help="List the scenarios.")
@click.option("--keep", is_flag=True, help="Keep the Temporal UI up until Ctrl-C.")
@json_option
@config_option
def demo(scenario: str, list_only: bool, keep: bool, as_json: bool, config_file: Path | None) -> int:
    """Repair a simulated host, with no cloud account."""
    if list_only:
        stories = {name: chosen.story for name, chosen in SCENARIOS.items()}
        click.echo(json.dumps(stories) if as_json else "\n".join(f"{n:<10} {s}" for n, s in stories.items()))
        return 0
    # The demo must never reach the user's own Temporal or fleet.
    for name in list(os.environ):
        if name.startswith(("FLEETMEND_", "TEMPORAL_")) and name != "FLEETMEND_TEMPORAL__BINARY":
            del os.environ[name]
    configure_logging(narrate=False)
    with tempfile.TemporaryDirectory(prefix="fleetmend-demo-") as root:
        os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
        try:
            return run_to_end(_play(scenario, Path(root), Viewer(as_json, keep)), interrupted=0 if keep else 130)
        except ClusterError as error:
            raise FleetmendError(str(error)) from None


async def _play(name: str, root: Path, viewer: Viewer) -> int:
    say(click.style(SCENARIOS[name].story, bold=True))
    return 0 if await SCENARIOS[name].play(root, viewer) else 1
