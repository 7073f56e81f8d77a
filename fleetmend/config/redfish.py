"""A pool of machines on bare metal, and how to reach their BMCs."""

import re
from collections import defaultdict
from functools import cached_property
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from fleetmend.config.gateway import is_loopback
from fleetmend.config.paths import File
from fleetmend.contracts.base import Input
from fleetmend.contracts.targets import SERVER_NAME, is_same_host, server_path

_URL = re.compile(r"(?:(https?)://)?([\w.-]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?(/[\w./%:~-]*)?", re.ASCII | re.IGNORECASE)
_PORTS = {"https": 443, "http": 80}
_ABOVE_A_SYSTEM = ("", "/redfish", "/redfish/v1", "/redfish/v1/systems")


def _bmc_url(typed: str) -> str:
    """One spelling for each, so that two machines cannot share a BMC unnoticed."""
    if not (parts := _URL.fullmatch(typed.strip())) or not 0 < int(parts[3] or 1) < 2**16:
        raise ValueError("expected an address with no password or query, like https://10.0.0.5")
    scheme, host, path = (parts[1] or "https").lower(), parts[2].lower(), (parts[4] or "").rstrip("/")
    if scheme == "http" and not is_loopback(host.strip("[]")):
        raise ValueError("expected https, since a password is sent there")
    if path.lower() in _ABOVE_A_SYSTEM:
        path = ""
    elif not re.fullmatch(r"/redfish/v1/Systems/[^/]+", path):
        raise ValueError("expected the BMC's address alone, or a system's, like https://10.0.0.5/redfish/v1/Systems/1")
    port = "" if int(parts[3] or _PORTS[scheme]) == _PORTS[scheme] else f":{int(parts[3])}"
    return f"{scheme}://{host}{port}{path}"


def _sha256(typed: str) -> str:
    """Also as openssl prints it."""
    digits = re.sub(r"[\s:]", "", re.sub(r"^\s*sha-?256(?: fingerprint)?\s*[=:]", "", typed.lower()))
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("expected the certificate's SHA-256, which is 64 hexadecimal digits")
    return digits


class BmcSettings(Input):
    url: Annotated[str, AfterValidator(_bmc_url)]
    """The BMC's address, or where it has several hosts, that of one's system."""
    fingerprint: Annotated[str, AfterValidator(_sha256)] | None = None
    """Trust this one certificate, in place of a CA."""
    serial: Annotated[str, Field(min_length=1)] | None = None
    """The machine's serial number or UUID, which its BMC must show."""
    rack: str | None = None
    """Its failure domain."""
    user: str | None = None
    password_file: File | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _pins_tls(self) -> Self:
        if self.fingerprint and self.url.startswith("http:"):
            raise ValueError("fingerprint is for https")
        return self

    @property
    def origin(self) -> str:
        return self.url.removesuffix(urlsplit(self.url).path)


class RedfishSettings(Input):
    machines: dict[str, BmcSettings] = Field(default_factory=dict)
    """Each node's name, with its BMC."""
    user: str | None = None
    password_file: File | None = None
    ca_file: File | None = None
    """Absent: the public CAs."""
    gpus: Annotated[int, Field(ge=1, le=64)] | None = None
    """How many each machine has. Absent: what its model has, if fleetmend knows that."""

    @field_validator("machines")
    @classmethod
    def _node_names(cls, machines: dict[str, BmcSettings]) -> dict[str, BmcSettings]:
        seen: dict[str, str] = {}
        for name in machines:
            if not re.fullmatch(SERVER_NAME, name.lower()):
                raise ValueError(
                    f"{name[:100]!r} is not one node's name; give each a line, like gpu-1: https://10.0.0.5"
                )
            if (other := seen.setdefault(name.lower(), name)) != name:
                raise ValueError(f"{other} and {name} differ only in letter case, which a target's name does not keep")
        return machines

    @property
    def is_on_loopback(self) -> bool:
        return all(is_loopback(urlsplit(bmc.url).hostname or "") for bmc in self.machines.values())

    @cached_property
    def _by_short_name(self) -> dict[str, list[str]]:
        found = defaultdict[str, list[str]](list)
        for name in self.machines:
            found[name.lower().partition(".")[0]].append(name)
        return dict(found)

    def named(self, pool: str, target: str) -> list[str]:
        """The machines that a name or a path could mean."""
        target = target.lower().rstrip(".")
        alike = self._by_short_name.get(target.rpartition("/")[2].partition(".")[0], [])
        exact = [name for name in alike if target in (name.lower(), server_path(pool, name))]
        return exact or [name for name in alike if is_same_host(target, name.lower())]

    def why_incomplete(self) -> str | None:
        """Not a validator, since pool_defaults may give only a part."""
        if not self.machines:
            return "machines is missing; list each node with its BMC, like gpu-1: https://10.0.0.5"
        for key in ("user", "password_file"):
            if getattr(self, key) is None and any(getattr(bmc, key) is None for bmc in self.machines.values()):
                return f"{key} is missing"
        return None
