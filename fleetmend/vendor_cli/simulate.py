"""`fleetmend simulate`."""

import asyncio
import contextlib
import shlex
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import click
import yaml

from fleetmend.cli.common import run_to_end
from fleetmend.cli.options import config_option
from fleetmend.config.loading import read_keys
from fleetmend.config.settings import merged
from fleetmend.contracts.errors import FleetmendError
from fleetmend.simulator import Fleet, Vm
from fleetmend.simulator.exporter import serving_metrics
from fleetmend.simulator.scenario import load_scenario

_CLUSTER = "cluster"


def _address(_context: click.Context, _option: click.Parameter, typed: str | None) -> tuple[str, int] | None:
    if typed is None:
        return None
    host, _, port = typed.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise click.BadParameter("expected HOST:PORT, like 127.0.0.1:9400")
    return host or "127.0.0.1", int(port)


@click.command()
@click.option(
    "--dir", "directory", type=click.Path(path_type=Path), help="For the VMs' files and the config. Default: temporary."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8081, show_default=True, help="0 picks a free one.")
@click.option("--ssh-port", type=click.IntRange(0, 65535), default=0, help="The guests' SSH port. Default: a free one.")
@click.option("--exporter", metavar="HOST:PORT", callback=_address, help="Serve dcgm-exporter's metrics there.")
@click.option("--speedup", type=click.FloatRange(1, 30_000), default=60, show_default=True)
@click.option("--scenario", type=click.Path(path_type=Path), help="A YAML file of VMs and faults.")
@click.option("--kubernetes", is_flag=True, help="Give each VM a node with pods, on a real API server.")
@click.option("--metal", is_flag=True, help="Also serve hosts with BMCs and a few troubles, as the pool `metal`.")
@click.option("--nico", is_flag=True, help="Also serve a small NICo site with a few troubles, as the pool `site`.")
@click.option("--ascend", is_flag=True, help="Also serve an Ascend SuperPoD with a dead NPU, as the pool `ascend`.")
@config_option
def simulate(
    directory: Path | None,
    port: int,
    ssh_port: int,
    exporter: tuple[str, int] | None,
    speedup: float,
    scenario: Path | None,
    kubernetes: bool,
    metal: bool,
    nico: bool,
    ascend: bool,
    config_file: Path | None,
) -> int:
    """Serve a simulated Compute Engine on loopback, and BMCs, a NICo site or an Ascend SuperPoD if asked."""
    with contextlib.ExitStack() as stack:
        try:
            world = load_scenario(scenario)
            root = directory or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fleetmend-")))
            fleet = stack.enter_context(Fleet(root, speedup=speedup, port=port, ssh_port=ssh_port))
            vms = world.apply(fleet)
            site, troubles = _open_site(stack, root / "nico", speedup) if nico else (None, {})
            super_pod = _open_super_pod(stack, root / "ascend", speedup) if ascend else None
            pool = _open_cluster(stack, root / _CLUSTER, vms) if kubernetes else None
            rack, broken = _open_rack(stack, root / "metal", speedup) if metal else (None, {})
            pods = super_pod.pool if super_pod else None
            config = write_config(fleet, pool, metal=rack, site=site, ascend=pods, mode="approve")
        except ValueError as error:
            raise FleetmendError(str(error)) from None
        except OSError as error:
            ports = f"port {port}" + (f" or {ssh_port}" if ssh_port else "")
            raise FleetmendError(f"Cannot use {error.filename or ports}: {error.strerror}.") from None
        # Last, so that whoever sees the metrics finds everything else ready.
        metrics = _open_exporter(stack, fleet, *exporter) if exporter else None
        click.echo(f"Simulating Compute Engine at {fleet.endpoint}, {speedup:g} times faster than life.")
        click.echo(f"VMs: {', '.join(vm.name for vm in vms)}")
        if metrics:
            click.echo(f"dcgm-exporter's metrics: {metrics}")
        if rack:
            click.echo(f"Simulating the BMCs of {', '.join(rack['redfish']['machines'])}, where:")
            click.echo("\n".join(f"  {machine} {trouble}" for machine, trouble in broken.items()))
        if site:
            click.echo(f"Simulating NICo at {site['nico']['address']}, where these hosts are in trouble:")
            click.echo("\n".join(f"  {machine}  {trouble}" for machine, trouble in troubles.items()))
        if super_pod:
            click.echo(
                f"Simulating an Ascend SuperPoD, where NPU {super_pod.npu} of {super_pod.node} is dead until reset."
            )
        click.echo("In another terminal:\n")
        click.echo(f"  export FLEETMEND_CONFIG={config}")
        click.echo(f"  fleetmend run report-faulty-host {vms[0].name if vms else 'VM'} --reason performance")
        if pool:
            click.echo(f"  kubectl --kubeconfig {shlex.quote(pool['kubernetes']['kubeconfig'])} get nodes,pods -A")
        if rack:
            click.echo(f"  fleetmend run triage-gpu-fault {next(iter(broken))} --xid 79")
        if site:
            click.echo("  fleetmend run diagnose-nico")
            click.echo(f"  fleetmend run clean-up-nico-release {next(iter(troubles))}")
        if super_pod:
            click.echo(f"  kubectl --kubeconfig {super_pod.pool['kubernetes']['kubeconfig']} get nodes")
            click.echo("  fleetmend pingmesh show")
            click.echo(f"  fleetmend pingmesh diagnose {shlex.quote(str(super_pod.results))}")
            click.echo(f"  fleetmend run repair-pingmesh-fault {super_pod.node}")
        click.echo("\nOr run `fleetmend serve` there, and send it an alert as docs/getting-started.md shows.")
        return run_to_end(asyncio.sleep(float("inf"), 0), interrupted=0)


def _open_exporter(stack: contextlib.ExitStack, fleet: Fleet, host: str, port: int) -> str:
    try:
        return stack.enter_context(serving_metrics(fleet, host, port))
    except OSError as error:
        raise FleetmendError(f"Cannot serve metrics on {host}:{port}: {error.strerror}.") from None


def _open_cluster(stack: contextlib.ExitStack, root: Path, vms: list[Vm]) -> dict[str, Any]:
    """The pool's keys for it."""
    from fleetmend.simulator.cluster import Cluster, ClusterError

    try:
        cluster = stack.enter_context(Cluster(root))
        for vm in vms:
            node = cluster.add_node(vm=vm)
            node.add_pod(f"trainer-{vm.name}", labels={"app": "trainer"})
            node.add_pod(f"dcgm-exporter-{vm.name}", namespace="monitoring", owner="DaemonSet")
    except ClusterError as error:
        raise FleetmendError(str(error)) from None
    return {"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}}


def _open_rack(stack: contextlib.ExitStack, root: Path, speedup: float) -> tuple[dict[str, Any], dict[str, str]]:
    """The rack's pool and its troubles."""
    from fleetmend.simulator.metal import Rack, sample

    troubles = sample.populate(rack := stack.enter_context(Rack(root, speedup)))
    return merged(rack.pool_config(), {"redfish": {"gpus": 8}}), troubles


def _open_site(stack: contextlib.ExitStack, root: Path, speedup: float) -> tuple[dict[str, Any], dict[str, str]]:
    """The site's pool and its troubles."""
    # Imported here, since grpc is slow to load.
    from fleetmend.simulator.nico import NicoSite, sample

    site = stack.enter_context(NicoSite(root, speedup=speedup))
    return site.pool_config(), sample.populate(site)


class _SuperPod(NamedTuple):
    pool: dict[str, Any]
    results: Path
    node: str
    npu: int


def _open_super_pod(stack: contextlib.ExitStack, root: Path, speedup: float) -> _SuperPod:
    from fleetmend.simulator.ascend import AscendSite, sample
    from fleetmend.simulator.cluster import Cluster, ClusterError

    try:
        cluster = stack.enter_context(Cluster(root / "cluster"))
        site = stack.enter_context(AscendSite(cluster, root, max(0.1, 10 / speedup), recover_after=5 / speedup))
        sample.populate(site)
    except ClusterError as error:
        raise FleetmendError(str(error)) from None
    pool = site.pool_config() | {"ascend": {"reset_command": site.reset_command}}
    return _SuperPod(pool, site.shared_storage, sample.NODE, sample.NPU)


def write_config(
    fleet: Fleet,
    pool: dict[str, Any] | None = None,
    *,
    metal: dict[str, Any] | None = None,
    site: dict[str, Any] | None = None,
    ascend: dict[str, Any] | None = None,
    **keys: Any,
) -> Path:
    path = fleet.root / "fleetmend.yaml"
    keys["routes"] = [{"match": {"alertname": "GpuXidError"}, "runbook": "triage-gpu-fault"}]
    for label in ("node", "hostname") if metal else ():
        match = {"alertname": "GpuXidError", label: [*(metal or {})["redfish"]["machines"]]}
        keys["routes"].insert(0, {"match": match, "runbook": "triage-gpu-fault", "pool": "metal"})
    ours: dict[str, Any] = {"state_dir": str(fleet.root / "state"), "speedup": fleet.speedup}
    others = {name: other for name, other in (("metal", metal), ("site", site), ("ascend", ascend)) if other}
    ours |= {"pools": {"sim": fleet.pool_config() | (pool or {})} | others}
    # Whatever someone has added to it stays.
    edited = read_keys(path) if path.exists() else {}
    pools = edited.get("pools")
    for name, folder in (("metal", "metal"), ("site", "nico"), ("ascend", "ascend")):
        if name not in others and isinstance(pools, dict) and str(fleet.root / folder) in str(pools.get(name)):
            del pools[name]  # from an earlier run with that flag, and gone with it
            if isinstance(routes := edited.get("routes"), list):
                edited["routes"] = [
                    each for each in routes if not (isinstance(each, dict) and each.get("pool") == name)
                ]
    sim = pools.get("sim") if isinstance(pools, dict) else None
    if isinstance(sim, dict) and str(fleet.root / _CLUSTER) in str(sim.get("kubernetes")):
        del sim["kubernetes"]  # likewise
    config = merged(keys | edited, ours)
    if others and isinstance(config["routes"], list):  # with two pools, a route has to name its own
        config["routes"] = [merged({"pool": "sim"}, route) for route in config["routes"]]
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path
