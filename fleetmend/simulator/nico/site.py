"""The simulated site's Python API: one object that owns the servers, the hosts and every switch."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Self, get_args

from fleetmend.simulator.nico import symptoms
from fleetmend.simulator.nico.certificates import Certificates, ClientKind
from fleetmend.simulator.nico.conditions import Block, Dependency
from fleetmend.simulator.nico.host import FAILING, PASSING, Host, Instance
from fleetmend.simulator.nico.lifecycle import Lifecycle
from fleetmend.simulator.nico.nvlink import Domain
from fleetmend.simulator.nico.records import Allocation, IbPartition, LogicalPartition
from fleetmend.simulator.nico.server import GrpcServer
from fleetmend.simulator.nico.states import FAILED_VALIDATION, READY, Reason
from fleetmend.simulator.nico.traffic import Traffic
from fleetmend.simulator.nico.web import NMXM_USER, WebServer
from fleetmend.simulator.nico.world import Layout, World

INSTANCE_TYPE = "gb200-tray"


class NicoSite(Traffic):
    """A NICo site, served on loopback while the `with` block lasts. `speedup` divides simulated durations."""

    def __init__(
        self,
        root: Path,
        speedup: float = 3000,
        layout: Layout = "newer",
        tls: bool = True,
        nmxm: bool = False,
        rest: bool = False,
        padded: bool = False,
    ) -> None:
        """`padded` makes machines and instances as large on the wire as real ones."""
        if layout not in get_args(Layout):
            raise ValueError(f"layout must be one of {', '.join(get_args(Layout))}, not {layout!r}")
        super().__init__()
        self.root = Path(root).resolve()
        self.speedup, self.layout, self.tls, self.nmxm, self.rest = speedup, layout, tls, nmxm, rest
        self.world = World(speedup, layout)
        """Its `padded`, `max_find_by_ids`, `api_name` and other switches may be set at any time."""
        self.world.padded = padded

    def __enter__(self) -> Self:
        self.certificates = Certificates(self.root / "certificates")
        with ExitStack() as stack:
            self.world.timeline.open()
            stack.callback(self.world.timeline.close)
            self._grpc = GrpcServer(self.world, self, self.certificates if self.tls else None)
            stack.callback(self._grpc.close)
            self._web = WebServer(self.world, self, nmxm=self.nmxm, rest=self.rest)
            stack.callback(self._web.close)
            self.rest_token_file = self._secret("rest.token", self._web.rest_token)
            self.nmxm_password_file = self._secret("nmxm.password", self._web.nmxm_password)
            self._servers = stack.pop_all()
        self.address, self.url = f"127.0.0.1:{self._grpc.port}", self._web.url
        return self

    def __exit__(self, *exception: object) -> None:
        self._servers.close()
        if self.crashes:
            raise self.crashes[0]

    def _secret(self, name: str, text: str) -> Path:
        path = self.root / name
        path.touch(mode=0o600)
        path.write_text(text)
        return path

    def pool_config(self, certificate: ClientKind = "admin") -> dict[str, Any]:
        """A pool for fleetmend's config. The certificate may also be "expired", "non_admin" or "untrusted"."""
        keys: dict[str, Any] = {"address": self.address, "metrics": f"{self.url}/metrics"}
        if self.rest:
            keys["rest"] = {"url": self.url, "org": "acme", "token_file": str(self.rest_token_file)}
        if self.nmxm:
            keys["nmxm"] = {"url": self.url, "user": NMXM_USER, "password_file": str(self.nmxm_password_file)}
        if self.tls:
            cert_file, key_file = self.certificates.client(certificate)
            keys |= {"ca_file": str(self.certificates.ca_file), "cert_file": str(cert_file), "key_file": str(key_file)}
        else:
            keys["plaintext"] = True
        return {"nico": keys}

    def cli_environment(self, certificate: ClientKind = "admin") -> dict[str, str]:
        """The variables that point `nico-admin-cli` at this site."""
        cert_file, key_file = self.certificates.client(certificate)
        return {
            "API_URL": f"{'https' if self.tls else 'http'}://{self.address}",
            "ROOT_CA_PATH": str(self.certificates.ca_file),
            "CLIENT_CERT_PATH": str(cert_file),
            "CLIENT_KEY_PATH": str(key_file),
        }

    def expire_server_certificate(self) -> None:
        """From the next connection on."""
        self.certificates.expire_server()

    @property
    def hosts(self) -> list[Host]:
        return list(self.world.hosts.values())

    def add_host(
        self,
        state: str = READY,
        gpus: int = 4,
        ib_ports: int = 2,
        domain: Domain | None = None,
        instance_type: str | None = INSTANCE_TYPE,
    ) -> Host:
        with self.world.lock:
            number = len(self.world.hosts) + 1
            host = Host(self.world, number, gpus=gpus, ib_ports=ib_ports, instance_type=instance_type)
            self.world.hosts[host.id], self.world.dpus[host.dpu.id] = host, host.dpu
            if state != READY:
                host.set_state(state)
            if domain:
                domain.join(host)
            symptoms.show_on_host(self.world, host)
            return host

    def add_hosts(self, count: int, **like: Any) -> list[Host]:
        """Takes the arguments of `add_host`."""
        return [self.add_host(**like) for _ in range(count)]

    def remove_host(self, host: Host) -> None:
        """As if someone had force-deleted it: its records go, and the fabrics are left as they are."""
        with self.world.lock:
            self.world.timeline.cancel(host)
            del self.world.hosts[host.id], self.world.dpus[host.dpu.id]
            if host.instance:
                del self.world.instances[host.instance.id]
                host.instance = None

    def add_domain(self, hosts: int = 18, **like: Any) -> Domain:
        """A rack of new hosts, whose GPUs are in its default partition."""
        with self.world.lock:
            domain = Domain(self.world, len(self.world.domains) + 1)
            self.world.domains.append(domain)
            self.add_hosts(hosts, domain=domain, **like)
            symptoms.show_on_domain(domain)
            return domain

    def add_allocation(self, tenant: str = "acme", count: int = 1, instance_type: str = INSTANCE_TYPE) -> Allocation:
        with self.world.lock:
            self.world.allocations.append(Allocation(tenant, instance_type, count))
            return self.world.allocations[-1]

    def add_ib_partition(
        self,
        tenant: str = "acme",
        state: str = "READY",
        reason: str | None = None,
        above_sla: bool = False,
        *,
        error: bool = False,
    ) -> IbPartition:
        """A tenant's instances use its first one, which `assign` makes if need be."""
        with self.world.lock:
            partition = self.world.add_ib_partition(tenant)
            partition.state, partition.above_sla = state, above_sla
            partition.reason = None if reason is None else Reason(reason, "ERROR" if error else "WAIT")
            return partition

    def add_logical_partition(self, tenant: str = "acme", state: str = "READY") -> LogicalPartition:
        """A tenant's instances use its first one, which `assign` makes if need be."""
        with self.world.lock:
            partition = self.world.add_logical_partition(tenant)
            partition.state = state
            return partition

    def add_metric(self, name: str, value: int, **labels: str) -> None:
        """A series that the site does not work out by itself. The name has no prefix."""
        with self.world.lock:
            self.world.extra_metrics.append((name, labels, value))

    def assign(self, host: Host, tenant: str = "acme", provisioning: bool = False) -> Instance:
        """
        Gives the host to a tenant at once, whatever its state, with its P_Keys bound and its GPUs partitioned.

        With `provisioning` it is stuck in Assigned/WaitingForNetworkConfig instead: on whatever is blocked already,
        until that is unblocked, or else on a healthy DPU, until `instance.misconfigured` is set to False.
        """
        with self.world.lock:
            if host.instance:
                raise ValueError(f"{host.id} already has instance {host.instance.id}")
            return Lifecycle(self.world, host).assign(tenant, provisioning=provisioning)

    def release(self, instance: Instance) -> None:
        """As the tenant would. It is not among `writes()`."""
        with self.world.lock:
            Lifecycle(self.world, instance.host).release(instance)

    def finish_repair(self, host: Host, *, completed: bool = True) -> None:
        """As the site's repair team would. A host with no tenant is then validated, as after their release."""
        with self.world.lock:
            host.remove_report("request-online-repair")
            host.remove_report("repair-request")
            if completed:
                host.cure("repair")
                host.remove_report("tenant-reported-issue")
            else:
                host.add_report("tenant-reported-issue", "TenantReportedIssue", ["PreventAllocations"], "Not repaired")
            if host.state == FAILED_VALIDATION:
                host.add_validation(FAILING if host.faulty_until else PASSING)
                host.set_state(FAILED_VALIDATION if host.faulty_until else READY)

    def block(
        self,
        dependency: Dependency,
        host: Host | Domain | None = None,
        *,
        step: int | None = None,
        keys: Literal["seen", "unknown"] = "seen",
        mended_by_power_cycle: bool | None = None,
        heartbeat_lost: bool = True,
        passes_on_demand: bool = True,
        fails: bool = True,
    ) -> Block:
        """
        Breaks a dependency for one host, one domain or the whole site.

        step: the first step of a release that "bmc" (1, 2, 4, 6, 9, 14), "scout" (4, 7, 11, 13, 14, 15) or "dpu" (3, 6)
            stops. Default: 6 for "dpu", and the earliest for the others.
        keys: for "ufm". "seen" keeps the P_Keys in sight, which stops step 6; with "unknown" the release goes on, with
            `IbCleanupPending`. UFM itself is down only if no host is given.
        mended_by_power_cycle: for "dpu" (default: yes) and "scout" (default: no).
        heartbeat_lost: for "dpu". False leaves the DPU looking healthy.
        passes_on_demand: for "validation". Unblocking alone never takes a host out of Failed/MachineValidation.
        fails: for "wipe". True ends in Failed/NVMECleanFailed; with False the wipe just goes on.

        "nmx" takes down the controller of the host's whole domain.
        """
        block = Block(
            step=(6 if dependency == "dpu" else 0) if step is None else step,
            keys=keys,
            mended_by_power_cycle=dependency == "dpu" if mended_by_power_cycle is None else mended_by_power_cycle,
            heartbeat_lost=heartbeat_lost,
            passes_on_demand=passes_on_demand,
            fails=fails,
        )
        self._set_block(dependency, host, block)
        return block

    def unblock(self, dependency: Dependency, host: Host | Domain | None = None) -> None:
        """With no host, lifts every block of that dependency."""
        self._set_block(dependency, host, None)

    def _set_block(self, dependency: Dependency, scope: Host | Domain | None, block: Block | None) -> None:
        if dependency not in get_args(Dependency):
            raise ValueError(f"{dependency!r} is none of {', '.join(get_args(Dependency))}")
        if dependency == "nmx" and isinstance(scope, Host):
            if scope.domain is None:
                raise ValueError(f"{scope.id} is in no NVLink domain")
            scope = scope.domain
        world = self.world
        with world.lock:
            if block:
                world.blocks[dependency, scope] = block
            else:
                lifted = [key for key in world.blocks if key[0] == dependency and scope in (None, key[1])]
                world.blocks = {key: kept for key, kept in world.blocks.items() if key not in lifted}
            for host in (host for host in self.hosts if scope in (None, host, host.domain)):
                symptoms.show_on_host(world, host)
            for domain in world.domains if dependency == "nmx" else ():
                symptoms.show_on_domain(domain)
