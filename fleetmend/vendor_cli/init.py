"""`fleetmend init`: writes a starter config and its schema."""

import json
import os
import shlex
from pathlib import Path

import click
from pydantic import BaseModel, ValidationError

from fleetmend.config.nico import NicoSettings
from fleetmend.config.pools import GceSettings
from fleetmend.config.redfish import BmcSettings, RedfishSettings
from fleetmend.config.schema import config_schema
from fleetmend.config.starter import SCHEMA_FILE, StarterFleet, starter
from fleetmend.contracts.errors import ConfigError


@click.command()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False), default="fleetmend.yaml")
@click.option("--project", help="A pool of the VMs in this Google Cloud project.")
@click.option("--zone", "zones", multiple=True, help="Only this zone's VMs. Repeatable.")
@click.option("--names", multiple=True, metavar="PATTERN", help="Only VMs with such a name, like 'gpu-*'. Repeatable.")
@click.option(
    "--redfish",
    "bmcs",
    multiple=True,
    metavar="NODE=BMC",
    help="A machine on bare metal, like gpu-1=10.0.0.5. Repeatable.",
)
@click.option("--kubernetes", is_flag=True, help="The machines are Kubernetes nodes.")
@click.option("--kubeconfig", type=click.Path(path_type=Path), help="Implies --kubernetes. Default: kubectl's.")
@click.option("--context", help="The kubeconfig's context. Implies --kubernetes.")
@click.option("--slurm", is_flag=True, help="The machines are Slurm nodes.")
@click.option(
    "--nico", is_flag=False, flag_value="", metavar="[ADDRESS]", help="A NICo site. Default: the admin CLI's."
)
@click.option("--ascend", is_flag=True, help="A pool of Ascend SuperPoD nodes in Kubernetes.")
@click.option("--temporal", metavar="HOST:PORT", help="Your Temporal server. Default: the embedded one.")
@click.option("--schema", "only_schema", is_flag=True, help="Print the config's JSON Schema, and write nothing.")
def init(
    file: Path,
    project: str | None,
    zones: tuple[str, ...],
    names: tuple[str, ...],
    bmcs: tuple[str, ...],
    kubernetes: bool,
    kubeconfig: Path | None,
    context: str | None,
    slurm: bool,
    nico: str | None,
    ascend: bool,
    temporal: str | None,
    only_schema: bool,
) -> None:
    """Write a starter config in observe mode.

    FILE is fleetmend.yaml unless named. A JSON Schema for editors goes beside it. Nothing is overwritten.
    """
    schema = json.dumps(config_schema(), indent=2) + "\n"
    if only_schema:
        click.echo(schema, nl=False)
        return
    fleet = StarterFleet(
        project=project,
        zones=tuple(zone for given in zones for zone in given.replace(",", " ").split()),
        names=names,
        bmcs=tuple(map(_node_and_bmc, bmcs)),
        # With --ascend, a kubeconfig may be that pool's alone.
        kubernetes=kubernetes or (bool(kubeconfig or context) and not ascend),
        kubeconfig=os.path.abspath(os.path.expanduser(kubeconfig)) if kubeconfig else None,
        context=context,
        slurm=slurm,
        nico=nico,
        ascend=ascend,
        temporal=temporal,
    )
    _check(fleet, file)
    file = Path(os.path.expanduser(file))
    if not _create(file, starter(fleet)):
        raise ConfigError(f"{file} exists, and is left as it is. Name another file, or remove it first.")
    click.echo(f"Wrote {file}, in observe mode: it changes nothing in your fleet.")
    beside = file.with_name(SCHEMA_FILE)
    if _create(beside, schema):
        click.echo(f"Wrote {beside}, which gives editors completion.")
    else:
        click.echo(f"Kept {beside}. To renew it: fleetmend init --schema > {shlex.quote(str(beside))}")
    click.echo(_next_steps(fleet, file))


def _node_and_bmc(typed: str) -> tuple[str, str]:
    node, _, bmc = (part.strip() for part in typed.partition("="))
    _require("--redfish", "NODE=BMC, like gpu-1=https://10.0.0.5", RedfishSettings, machines={node: bmc})
    return node, BmcSettings(url=bmc).url


def _check(fleet: StarterFleet, file: Path) -> None:
    if file.name == SCHEMA_FILE:
        raise click.UsageError(f"{SCHEMA_FILE} is the schema's name; give the config another.")
    if fleet.kubernetes and fleet.slurm:
        raise click.UsageError("A pool has Kubernetes or Slurm, not both.")
    has_a_scheduler = fleet.slurm or (fleet.kubernetes and not fleet.ascend)
    if (fleet.zones or fleet.names or (has_a_scheduler and not fleet.bmcs)) and fleet.project is None:
        others = "for bare metal, --redfish; for Ascend nodes, --ascend"
        raise click.UsageError(f"Add --project, the Google Cloud project of the VMs; or {others}.")
    if any(len({pair[part].lower() for pair in fleet.bmcs}) < len(fleet.bmcs) for part in (0, 1)):
        raise click.BadParameter("a node or a BMC is named twice.", param_hint="--redfish")
    if (fleet.nico or "").endswith((".yaml", ".yml")):
        raise click.UsageError(f"--nico took {fleet.nico} for NICo's address. Put the file's name first.")
    _require("--project", "a project's id, like my-project", GceSettings, project=fleet.project)
    _require("--zone", "a zone, like us-central1-a", GceSettings, zones=fleet.zones)
    _require("--nico", "HOST:PORT, like nico.example.com:1079", NicoSettings, address=fleet.nico or None)


def _require(flag: str, expected: str, model: type[BaseModel], **keys: object) -> None:
    try:
        model.model_validate(keys)
    except ValidationError:
        raise click.BadParameter(f"expected {expected}.", param_hint=flag) from None


def _create(path: Path, text: str) -> bool:
    """False if something has that name."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            return False
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    return True


def _next_steps(fleet: StarterFleet, file: Path) -> str:
    steps = {f"export FLEETMEND_CONFIG={shlex.quote(str(file.absolute()))}": ""}
    if not (fleet.project or fleet.bmcs or fleet.ascend or fleet.nico is not None):
        steps['"${EDITOR:-vi}" "$FLEETMEND_CONFIG"'] = "fill in a pool"
    if fleet.nico and not fleet.nico.lower().startswith("http://"):
        steps['"${EDITOR:-vi}" "$FLEETMEND_CONFIG"'] = "name NICo's certificates"
    if fleet.bmcs:
        steps['"${EDITOR:-vi}" "$FLEETMEND_CONFIG"'] = "name the BMCs' user, password file and CA"
    if fleet.project:
        steps["gcloud auth application-default login"] = "unless this machine has Google credentials"
    steps["fleetmend doctor"] = "checks your access; it finds no worker until serve runs"
    if fleet.project:
        steps["fleetmend run report-faulty-host VM"] = "shows the plan for one of your VMs"
    if fleet.bmcs:
        steps[f"fleetmend run inspect-node {fleet.bmcs[0][0]}"] = "probes one of your machines"
    steps["fleetmend serve"] = "takes alerts on 127.0.0.1:8080, and plans what it would do"
    return "\nNext:\n" + "\n".join(f"  {step:38} # {why}" if why else f"  {step}" for step, why in steps.items())
