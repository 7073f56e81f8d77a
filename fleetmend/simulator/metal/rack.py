"""The Python API for bare metal: one object that owns the hosts and their BMCs."""

import secrets
import ssl
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives import hashes

from fleetmend.simulator.certificates import issue
from fleetmend.simulator.gce.fleet import Fleet
from fleetmend.simulator.metal.host import MetalHost
from fleetmend.simulator.metal.server import USER, BmcServer
from fleetmend.simulator.metal.vendors import VENDORS


class Rack:
    """Served while the `with` block lasts. `speedup` divides simulated durations."""

    def __init__(self, root: Path, speedup: float = 1) -> None:
        self.root, self.speedup = Path(root).resolve(), speedup
        self.guests = Fleet(self.root, speedup)
        """Only its guests and their SSH server are used."""
        self.ca_file, self.password_file = self.root / "bmc-ca.pem", self.root / "bmc.password"
        self.hosts: dict[str, MetalHost] = {}
        self._authority, self._password = issue("bmc-ca"), secrets.token_urlsafe(12)

    def __enter__(self) -> Self:
        self._servers = ExitStack()
        self._servers.enter_context(self.guests)
        self.ca_file.write_bytes(self._authority.certificate_pem)
        _write_secret(self.password_file, f"{self._password}\n".encode())
        return self

    def __exit__(self, *exception: object) -> None:
        self._servers.close()

    def add_host(self, name: str, vendor: str = "dell", gpus: int = 8) -> MetalHost:
        if vendor not in VENDORS:
            raise ValueError(f"A host's vendor is one of {', '.join(VENDORS)}, not {vendor!r}.")
        vm = self.guests.add_vm(name, local_ssds=0, gpus=gpus)
        host = self.hosts[name] = MetalHost(vm, VENDORS[vendor], self._password, self.speedup)
        identity, pem = issue(f"{name}-bmc", self._authority), self.root / "vms" / name / "bmc.pem"
        _write_secret(pem, identity.certificate_pem + identity.key_pem)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pem)
        self._servers.callback(host.close)
        self._servers.callback((server := BmcServer(host, tls)).close)
        host.url = f"https://127.0.0.1:{server.server_address[1]}"
        host.fingerprint = identity.certificate.fingerprint(hashes.SHA256()).hex()
        return host

    def pool_config(self) -> dict[str, Any]:
        """A pool for fleetmend's config."""
        machines = {name: host.url for name, host in self.hosts.items()}
        login = {"user": USER, "password_file": str(self.password_file), "ca_file": str(self.ca_file)}
        return {"redfish": login | {"machines": machines}, "backup": self.guests.pool_config()["backup"]}


def _write_secret(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)
