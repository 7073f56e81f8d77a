"""What triage-slow-workload reads: a workload's VMs, Google's straggler log, and the site's metrics."""

from collections import Counter
from collections.abc import Collection
from contextlib import closing
from fnmatch import fnmatchcase

from fleetmend.activities.errors import Permanent
from fleetmend.activities.kinds import read
from fleetmend.activities.policy import settings_of
from fleetmend.activities.prometheus import readings
from fleetmend.activities.prometheus.client import Prometheus
from fleetmend.activities.providers.gce.client import Compute, ComputeClients
from fleetmend.activities.providers.gce.inventory import vms_named
from fleetmend.activities.providers.gce.logging import StragglerLog
from fleetmend.activities.providers.gce.tokens import GoogleLogin
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.protocol import nodes_named
from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Disposition, Naming
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.intake import Confirmed
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.workloads import (
    LogFindings,
    LogSearch,
    Member,
    NodeReadings,
    SlowJob,
    SpeedQuery,
    WorkloadQuery,
)
from fleetmend.diagnosis.alerts.inventory import Inventory, as_vm


class WorkloadActivities:
    def __init__(self, config: Config, compute: ComputeClients, schedulers: Schedulers) -> None:
        self._config, self._compute, self._schedulers = config, compute, schedulers
        self._timeout = config.deadlines.request.total_seconds()
        self._logins: dict[str, GoogleLogin] = {}

    @read
    async def find_workload(self, query: WorkloadQuery) -> SlowJob:
        pool = settings_of(self._config, query.pool)
        names = await self._names_in(query)
        if not names:
            return SlowJob(project=pool.gce.project or "")
        nodes = await self._nodes_among(query.pool, names)
        vm_of = {node.name: node.vm for node in nodes}
        vm_names = {vm_of.get(name) or name for name in names}
        project = _one_project(vm_names, pool.gce.project)
        if pool.gce.project:
            vms = await vms_named(self._compute[query.pool], vm_names)
        else:
            placed = pool.gce.model_copy(update={"project": project, "zones": _zones_of(vm_names)})
            with closing(Compute(placed, self._timeout)) as compute:
                vms = await vms_named(compute, vm_names)
        found, unknown = _matched(query.pool, names, vms, nodes)
        types = Counter(vm.machine_type for vm in found)
        return SlowJob(
            project=project,
            machine_type=types.most_common(1)[0][0] if types else "",
            members=tuple(_member(vm, pool.stragglers.machine_types) for vm in found),
            unknown=tuple(unknown),
        )

    @read
    async def search_straggler_log(self, search: LogSearch) -> LogFindings:
        gce = settings_of(self._config, search.pool).gce
        return await StragglerLog(gce, self._login(search.pool), self._timeout).search(search)

    @read
    async def read_speed(self, query: SpeedQuery) -> list[float]:
        if not (promql := settings_of(self._config, query.pool).stragglers.speed):
            fix = "Keep a pool's speed query in the config until its runs have ended."
            raise Permanent("no_speed_query", f"Pool {query.pool} has no stragglers.speed.", fix=fix)
        return await readings.speed(self._prometheus(query.pool), promql, query)

    @read
    async def read_node_queries(self, query: SpeedQuery) -> list[NodeReadings]:
        queries = settings_of(self._config, query.pool).stragglers.node_queries
        return await readings.node_readings(self._prometheus(query.pool), queries, query) if queries else []

    async def _names_in(self, query: WorkloadQuery) -> list[str]:
        pool = settings_of(self._config, query.pool)
        kind, slash, workload = query.target.partition("/")
        if not slash or kind not in ("job", "pods"):
            return sorted(set(filter(None, query.target.split(","))))
        needed, settings = ("slurm", pool.slurm) if kind == "job" else ("kubernetes", pool.kubernetes)
        if settings is None:
            message = f"Pool {query.pool} has no `{needed}`, so {query.target[:200]} cannot be looked up."
            raise Permanent("wrong_scheduler", message, fix="Name its own pool, or list the workload's VMs.")
        return await self._schedulers[query.pool].nodes_of(workload)

    async def _nodes_among(self, pool: str, names: Collection[str]) -> list[Node]:
        bare = [name for name in names if "/" not in name and not name.isdigit()]
        if not bare or not settings_of(self._config, pool).has_scheduler:
            return []
        return await nodes_named(self._schedulers[pool], bare)

    def _login(self, pool: str) -> GoogleLogin:
        if pool not in self._logins:
            self._logins[pool] = GoogleLogin(settings_of(self._config, pool).gce.credentials, self._timeout)
        return self._logins[pool]

    def _prometheus(self, pool: str) -> Prometheus:
        settings = settings_of(self._config, pool).stragglers.prometheus
        assert settings is not None  # the config has it wherever it has a query
        return Prometheus(settings, self._login(pool), self._timeout)


def _one_project(names: Collection[str], configured: str | None) -> str:
    named = sorted({vm.project for name in names if (vm := as_vm(name)) and vm.project})
    if len(named) > 1:
        message = f"The workload's VMs are in several projects, such as {named[0]} and {named[1]}."
        raise Permanent("several_projects", message, fix="Run this for each project's VMs.")
    if configured:
        return configured
    if bare := sorted(name for name in names if not ((vm := as_vm(name)) and vm.zone)):
        fix = "Write projects/PROJECT/zones/ZONE/instances/NAME, or configure a pool."
        raise Permanent("not_in_a_pool", f"With no pools configured, {bare[0][:200]} cannot be found.", fix=fix)
    return named[0]


def _zones_of(paths: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted({vm.zone for path in paths if (vm := as_vm(path)) and vm.zone}))


def _matched(pool: str, names: list[str], vms: list[Vm], nodes: list[Node]) -> tuple[list[Vm], list[str]]:
    """The VMs that the names mean, and the names that mean none."""
    inventory = Inventory(pool, vms, nodes)
    paths, unknown = set(), []
    for name in names:
        match = inventory.confirm(Naming(names={"target": name}))
        if isinstance(match, Confirmed):
            paths.add(match.machine)
        elif match.fate is Disposition.UNKNOWN_TARGET:
            unknown.append(name)
        else:
            message = f"{name} could mean several VMs of pool {pool}."
            raise Permanent("ambiguous_target", message, fix="Name the VM by its full path.")
    found = {vm.path: vm for vm in vms if vm.path in paths}
    return sorted(found.values(), key=lambda vm: (vm.name, vm.zone)), unknown


def _member(vm: Vm, machine_types: Collection[str]) -> Member:
    unsupported = None
    if not any(fnmatchcase(vm.machine_type, pattern) for pattern in machine_types):
        unsupported = f"its machine type is {vm.machine_type}"
    elif vm.reservation is None:
        unsupported = "it uses no reservation"
    elif vm.scheduler == "GKE":
        unsupported = "it belongs to GKE"
    return Member(
        name=vm.name, id=vm.id, zone=vm.zone, domain=vm.domain, last_start=vm.last_start, unsupported=unsupported
    )
