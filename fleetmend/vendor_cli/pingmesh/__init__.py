"""`fleetmend pingmesh`."""

import click

from fleetmend.cli.lazy_group import LazyGroup
from fleetmend.cli.options import config_option

_COMMANDS = {
    "diagnose": "vendor_cli.pingmesh.diagnose",
    **dict.fromkeys(("show", "enable", "disable", "topology", "check"), "vendor_cli.pingmesh.detection"),
}


@click.group(cls=LazyGroup, modules=_COMMANDS)
@config_option
def pingmesh(config_file: object) -> None:
    """Read and manage the UnifiedBus probes of Ascend SuperPoDs."""
