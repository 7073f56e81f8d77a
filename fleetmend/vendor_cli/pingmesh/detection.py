"""`fleetmend pingmesh show`, `enable`, `disable`, `topology` and `check`. They need Kubernetes, but no Temporal."""

import functools
import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import yaml

from fleetmend.activities.ascend.detection import generate_topologies, read_detection, set_detection
from fleetmend.activities.ascend.inventory import read_inventory
from fleetmend.activities.ascend.prerequisites import check_prerequisites
from fleetmend.activities.errors import AdapterError
from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.cli.common import chosen_config_file, current_config, run_to_end, say
from fleetmend.cli.options import config_option, json_option
from fleetmend.config.ascend import AscendSettings
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.config.pools import PoolSettings
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError, FleetmendError
from fleetmend.contracts.mistakes import suggest
from fleetmend.contracts.modes import Mode
from fleetmend.diagnosis.pingmesh.detection import GLOBAL, INTERVALS, Detection
from fleetmend.diagnosis.pingmesh.hardware import super_pod_id


@dataclass(frozen=True)
class Session:
    api: KubeApi
    settings: AscendSettings
    observing: bool
    as_json: bool

    def require_writing(self) -> None:
        if self.observing:
            raise ConfigError(
                "Nothing was written: the config's mode is observe (which is its default). "
                "Add --dry-run to see the change, or set `mode: approve` or `auto`."
            )

    def answer(self, document: dict[str, Any], lines: list[str]) -> None:
        click.echo(json.dumps(document) if self.as_json else "\n".join(lines))


def _ascend_pool(config: Config, name: str | None) -> PoolSettings | None:
    pools = {each: pool for each, pool in config.served_pools.items() if pool.ascend is not None}
    if name is not None and name not in pools:
        raise ConfigError(f"The config has no pool {name} with `ascend` ({suggest(name, pools)}).")
    if name is None and len(pools) > 1:
        raise ConfigError(f"The config has several Ascend pools. Choose one with --pool: {', '.join(pools)}.")
    return pools[name] if name else next(iter(pools.values()), None)


def _session(pool_name: str | None, kubeconfig: Path | None, as_json: bool) -> Session:
    config = current_config()
    pool = _ascend_pool(config, pool_name)
    if pool is None and config.pools and kubeconfig is None:
        raise ConfigError("The config has no pool with `ascend`. Add one, or name the cluster with --kubeconfig.")
    if pool is not None and kubeconfig is not None:
        # The pool's mode and storage would be applied to what may be another cluster.
        raise ConfigError("The config's Ascend pool names its cluster already. Leave out --kubeconfig, or the config.")
    pool = pool or config.pool_defaults
    cluster = KubernetesSettings(kubeconfig=kubeconfig) if kubeconfig else pool.kubernetes or KubernetesSettings()
    # Without a config, a person has typed the command and nothing asks us to only observe.
    has_mode = bool(chosen_config_file() or os.environ.get("FLEETMEND_CONFIG")) or "mode" in config.model_fields_set
    observing = (config.mode.lowered_to(pool.mode) if has_mode else pool.mode) is Mode.OBSERVE
    api = KubeApi(cluster, config.deadlines.request.total_seconds())
    return Session(api, pool.ascend or AscendSettings(), observing, as_json)


def _super_pod(context: click.Context, parameter: click.Parameter, typed: str | None) -> str | None:
    if typed is not None and super_pod_id(typed) is None:
        raise click.BadParameter(f"{typed!r} is not a SuperPoD's id. Give one like 0 or super-pod-0, or leave it out.")
    return typed and super_pod_id(typed)


def _on_cluster(command: Callable[..., Awaitable[int]]) -> Callable[..., int]:
    @click.option("--super-pod", metavar="ID", callback=_super_pod, help="One SuperPoD, like 0 or super-pod-0.")
    @click.option("--pool", help="The config's Ascend pool, if it has several.")
    @click.option(
        "--kubeconfig", type=click.Path(path_type=Path), help="The cluster, without a config. Default: KUBECONFIG."
    )
    @config_option
    @json_option
    @functools.wraps(command)
    def run(pool: str | None, kubeconfig: Path | None, config_file: Path | None, as_json: bool, **options: Any) -> int:
        session = _session(pool, kubeconfig, as_json)

        async def closing() -> int:
            try:
                return await command(session, **options)
            except AdapterError as error:
                raise FleetmendError(f"{error.message} {error.fix}".strip()) from None
            finally:
                await session.api.close()

        return run_to_end(closing())

    return run


_dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would change, and write nothing.")
_interval_option = click.option(
    "--interval",
    type=click.IntRange(INTERVALS[0], INTERVALS[-1]),
    metavar="SECONDS",
    help="task_interval; a round takes ten of them. Default: as it is, or else 1.",
)


@click.command()
@_on_cluster
async def show(session: Session, super_pod: str | None) -> int:
    """Show where detection is on, and what is wrong with its settings."""
    inventory, detection = await read_inventory(session.api), await read_detection(session.api)
    inventory.refuse_other_hardware()
    chosen = list(inventory.super_pods) if super_pod is None else [inventory.require(super_pod)]
    rows: list[dict[str, Any]] = [
        _setting(detection, each) | {"id": each, "nodes": inventory.super_pods[each]} for each in chosen
    ]
    everywhere, problems = _setting(detection, GLOBAL), detection.problems()
    lines = [f"global: {_in_words(everywhere)}"]
    for row in rows:
        source = {None: "", GLOBAL: ", by the global entry"}.get(row["entry"], ", by its own entry")
        count = len(row["nodes"])
        lines.append(f"SuperPoD {row['id']} ({count} node{'s' * (count != 1)}): {_in_words(row)}{source}")
    lines += [] if rows else ["No node is known to be in a SuperPoD. Run `fleetmend pingmesh check`."]
    session.answer({"global": everywhere, "super_pods": rows, "problems": problems}, lines + problems)
    return 0


def _setting(detection: Detection, key: str) -> dict[str, Any]:
    entry = detection.entry_for(key)
    return {
        "activate": entry and entry.activate,
        "task_interval": entry and entry.interval,
        "entry": detection.key_for(key),
    }


def _in_words(setting: dict[str, Any]) -> str:
    if setting["activate"] is None:
        return "invalid" if setting["entry"] else "not set"
    return f"{setting['activate']}, interval {setting['task_interval']} s"


@click.command()
@_interval_option
@_dry_run_option
@_on_cluster
async def enable(session: Session, super_pod: str | None, interval: int | None, dry_run: bool) -> int:
    """Switch detection on, globally or for one SuperPoD."""
    return await _switch(session, super_pod, interval, on=True, dry_run=dry_run)


@click.command()
@_interval_option
@_dry_run_option
@_on_cluster
async def disable(session: Session, super_pod: str | None, interval: int | None, dry_run: bool) -> int:
    """Switch detection off, globally or for one SuperPoD."""
    return await _switch(session, super_pod, interval, on=False, dry_run=dry_run)


async def _switch(session: Session, super_pod: str | None, interval: int | None, *, on: bool, dry_run: bool) -> int:
    if not dry_run:
        session.require_writing()
    change = await set_detection(session.api, super_pod, on=on, interval=interval, dry_run=dry_run)
    setting = _setting(change.after, change.key)
    what = "The global entry" if change.key == GLOBAL else f"SuperPoD {change.key}"
    verb = "was already" if not change.changed else "would be" if dry_run else "is now"
    session.answer(
        setting | {"changed": change.changed, "dry_run": dry_run, "notes": change.notes},
        [f"{what} {verb} {_in_words(setting)}.", *change.notes, *["Nothing was written."] * dry_run],
    )
    return 0


@click.command()
@click.option("--apply", is_flag=True, help="Write the ConfigMaps instead of printing them.")
@_dry_run_option
@_on_cluster
async def topology(session: Session, super_pod: str | None, apply: bool, dry_run: bool) -> int:
    """Make super-pod-<id> from the nodes' annotations, where no ClusterD does."""
    if apply and not dry_run:
        session.require_writing()
    plans = await generate_topologies(session.api, super_pod, apply=apply, dry_run=dry_run)
    if apply:
        done = "would be written" if dry_run else "was written"
        lines = [f"{plan.name} {done if plan.changed else 'is up to date'}: {', '.join(plan.nodes)}." for plan in plans]
    else:
        lines = [yaml.safe_dump_all([plan.manifest for plan in plans], sort_keys=False).rstrip()]
    rows = [{"config_map": plan.manifest, "changed": plan.changed, "notes": plan.notes} for plan in plans]
    session.answer({"topologies": rows, "applied": apply and not dry_run}, lines)
    for plan in () if session.as_json else plans:
        for note in plan.notes:
            say(f"{plan.name}: {note}")
    return 0


@click.command()
@_on_cluster
async def check(session: Session, super_pod: str | None) -> int:
    """Check what pingmesh needs. Exits 1 if something is missing."""
    found = await check_prerequisites(session.api, session.settings, super_pod)
    lines = []
    for each in found:
        state = {True: "ok", False: "missing", None: "unknown"}[each.ok]
        lines.append(f"{state:<8} {each.name:<15} {each.summary}")
        lines += [f"{'':<24} Next: {each.fix}"] * bool(each.fix)
    session.answer({"prerequisites": [each.model_dump() for each in found]}, lines)
    return 1 if any(each.ok is False for each in found) else 0
