"""How to reach a NICo site."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from fleetmend.config.gateway import is_loopback
from fleetmend.config.paths import File
from fleetmend.contracts.base import Input
from fleetmend.contracts.modes import Word

_ADDRESS = re.compile(r"(?:(https?)://)?([\w.-]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?/?", re.ASCII)
_PORTS = {"https": 443, "http": 80, None: 1079}


def split_address(address: str) -> tuple[str | None, str, int]:
    """Scheme, host and port. An IPv6 host keeps its brackets."""
    parts = _ADDRESS.fullmatch(address.strip().lower())
    if not parts or not 0 < (port := int(parts[3] or _PORTS[parts[1]])) < 65536:
        raise ValueError("expected host:port, or a URL with no path or password, like https://nico.example.com:1079")
    return parts[1], parts[2], port


def _url(url: str) -> str:
    if (
        not re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?", url)
        or not urlsplit(url).hostname
        or urlsplit(url).port == 0
    ):
        raise ValueError("expected a URL with no password or query, like https://nico.example.com")
    return url.rstrip("/")


def fit_for_a_secret(url: str) -> str:
    if url.startswith("http:") and not is_loopback(urlsplit(url).hostname or ""):
        raise ValueError("expected https, since a secret is sent there")
    return url


Url = Annotated[str, AfterValidator(_url)]
PrivateUrl = Annotated[Url, AfterValidator(fit_for_a_secret)]


class RestSettings(Input):
    url: PrivateUrl
    org: Annotated[str, Field(pattern=r"^\w[\w.-]*$", coerce_numbers_to_str=True)]
    api_name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = "nico"
    """The segment after the organisation in every path: `api.name` in nicocli's config."""
    token_file: File
    ca_file: File | None = None


class NmxmSettings(Input):
    url: PrivateUrl
    user: Annotated[str, Field(min_length=1)]
    password_file: File
    ca_file: File | None = None


class Rights(Word):
    PROVIDER = "provider"
    TENANT = "tenant"


class NicoSettings(Input):
    rights: Rights = Rights.PROVIDER
    """A tenant has only `rest`, and with that only repair-nico-host."""
    address: str | None = None
    """Absent: the admin CLI's own settings."""
    plaintext: bool = False
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None
    server_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")] | None = None
    """The name in NICo's certificate, where the address is a tunnel's."""
    metrics: Url | None = None
    """NICo's own metrics page, like http://nico:1080/metrics."""
    rest: RestSettings | None = None
    """With it, releases start through NICo's REST layer, whose database a gRPC release would bypass."""
    nmxm: NmxmSettings | None = None
    """Asked about NVLink when NICo cannot say."""
    readings: Annotated[int, Field(ge=2, le=20)] = 3
    """How many readings in a row prove a partition's fault, or its recovery."""

    @field_validator("address")
    @classmethod
    def _dialable(cls, address: str | None) -> str | None:
        if address is not None:
            split_address(address)
        return address

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        scheme = split_address(self.address)[0] if self.address else None
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("cert_file and key_file go together")
        if self.plaintext and (self.address is None or scheme == "https"):
            raise ValueError("plaintext needs an address, and one that is not https")
        if (self.plaintext or scheme == "http") and (self.ca_file or self.cert_file or self.server_name):
            raise ValueError("ca_file, cert_file, key_file and server_name are for TLS, but this is plaintext")
        return self
