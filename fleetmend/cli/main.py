"""The entry point: finds the command, and turns every expected error into one message and exit code 2."""

import atexit
import gc
import json
import sys
from pathlib import Path

import click

from fleetmend.cli.lazy_group import LazyGroup
from fleetmend.cli.options import config_option
from fleetmend.contracts.errors import FleetmendError

_COMMANDS = {
    "demo": "vendor_cli.demo",
    "init": "vendor_cli.init",
    "doctor": "doctor",
    "run": "run",
    "retry": "retry",
    "status": "status",
    "history": "history",
    "report": "report",
    "audit": "audit",
    "approve": "answers",
    "reject": "answers",
    "cancel": "answers",
    "pause": "pausing",
    "resume": "pausing",
    "faults": "faults",
    "release": "release",
    "backups": "backups",
    "serve": "serve",
    "worker": "serve",
    "gateway": "serve",
    "check-upgrade": "check_upgrade",
    "notify": "notify",
    "pingmesh": "vendor_cli.pingmesh",
    "rehearse": "rehearse",
    "simulate": "vendor_cli.simulate",
}


@click.group(
    cls=LazyGroup, modules=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="fleetmend")
@config_option
def fleetmend(config_file: Path | None) -> None:
    """Durable runbooks that repair accelerator fleets. Try `fleetmend demo`."""


def main() -> None:
    # The libraries make a million objects as they load, and the collector would walk them again and again.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # nor once more at the end, which takes up to a second
    try:
        sys.exit(fleetmend.main(prog_name="fleetmend", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        error.show()
        message = error.format_message()
    except FleetmendError as error:
        click.echo(f"Error: {error}", err=True)
        message = str(error)
    if "--json" in sys.argv:
        click.echo(json.dumps({"error": message}))
    sys.exit(2)
