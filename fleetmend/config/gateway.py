"""Where the gateway listens, and who may call it."""

import ipaddress
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import ByteSize, Field, IPvAnyNetwork, field_validator, model_validator

from fleetmend.config.paths import File
from fleetmend.config.patterns import People
from fleetmend.contracts.base import Input, Several
from fleetmend.contracts.durations import Duration
from fleetmend.contracts.modes import Word

Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
CallerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@+-]{0,99}$", coerce_numbers_to_str=True)]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Role(Word):
    ALERTS = "alerts"
    VIEWER = "viewer"
    OPERATOR = "operator"


class HmacSettings(Input):
    """Grafana's signature."""

    secret_file: File
    header: Header = "X-Grafana-Alerting-Signature"
    timestamp_header: Header | None = None
    """Without one, whoever has seen a delivery can send it again at any time."""
    max_age: Duration = timedelta(minutes=5)


class OidcSettings(Input):
    """The token that Pub/Sub pushes with. Google signs anyone's, so both audience and email must fit."""

    audience: str = Field(min_length=1)
    email: str = Field(min_length=1)
    issuer: Annotated[tuple[str, ...], Several] = ("https://accounts.google.com", "accounts.google.com")
    jwks_url: str = "https://www.googleapis.com/oauth2/v3/certs"

    @field_validator("email")
    @classmethod
    def _lower_case(cls, email: str) -> str:
        return email.strip().lower()

    @field_validator("jwks_url")
    @classmethod
    def _trustworthy(cls, url: str) -> str:
        parts = urlsplit(url)
        if not parts.hostname or parts.scheme not in (("http", "https") if is_loopback(parts.hostname) else ("https",)):
            raise ValueError("expected an https:// URL, since these keys decide who gets in")
        return url


class CallerSettings(Input):
    role: Role = Role.ALERTS
    token_file: File | None = None
    hmac: HmacSettings | None = None
    oidc: OidcSettings | None = None

    @property
    def secret_file(self) -> Path | None:
        return self.hmac.secret_file if self.hmac else self.token_file

    @model_validator(mode="after")
    def _one_proof(self) -> Self:
        if [self.token_file, self.hmac, self.oidc].count(None) != 2:
            raise ValueError("give exactly one of token_file, hmac and oidc")
        if self.hmac and self.role is not Role.ALERTS:
            raise ValueError("hmac signs only Grafana's deliveries, so its role must be alerts")
        return self


class TlsSettings(Input):
    cert_file: File
    key_file: File
    client_ca_file: File | None = None
    """With it, every connection also needs a certificate from this authority."""


class ProxySettings(Input):
    """A proxy that signs people in, and tells the board who they are."""

    header: Header
    """Holds the person's name. The proxy must replace whatever the browser sent in it."""
    peers: Annotated[tuple[IPvAnyNetwork, ...], Several, Field(min_length=1)]
    """The proxy's own addresses or networks. The header is believed from no other."""
    operators: People = ()
    """Names, in any case, in which `*` stands for anything."""
    viewers: People = ()

    @model_validator(mode="after")
    def _selective(self) -> Self:
        if any(network.prefixlen == 0 for network in self.peers):
            raise ValueError("peers holds every address, so anyone could claim any name; list only the proxy's")
        if not self.operators and not self.viewers:
            raise ValueError('it lets nobody in; list operators or viewers, like "*@example.com"')
        return self


class GatewaySettings(Input):
    listen: str = "127.0.0.1:8080"
    public_url: str | None = None
    """Where people reach the gateway. Links in notifications begin with it."""
    callers: dict[CallerName, CallerSettings] = Field(default_factory=dict)
    proxy: ProxySettings | None = None
    session_lasts: Duration = timedelta(hours=12)
    """How long a sign-in to the board is good for."""
    signing_key_file: File | None = None
    """Signs the names on record, so that they stay verified when tokens are rotated."""
    tls: TlsSettings | None = None
    max_body: Annotated[ByteSize, Field(ge=1024)] = ByteSize(32 * 2**20)
    """Of one delivery of alerts."""
    read_timeout: Duration = timedelta(seconds=30)
    """For a request's headers, and again for its body."""

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)

    @field_validator("listen", mode="before")
    @classmethod
    def _host_and_port(cls, listen: Any) -> str:
        found = re.fullmatch(r"(?:(\[[0-9a-f:.]+\]|[a-z0-9.-]*):)?([0-9]{1,5})", str(listen).strip().lower())
        if found is None or int(found[2]) > 65535:
            raise ValueError("expected HOST:PORT, like 127.0.0.1:8080 or [::1]:8080")
        # As in Prometheus and its kin, `:8080` is every interface.
        host = {None: "127.0.0.1", "localhost": "127.0.0.1", "": "0.0.0.0"}.get(found[1], found[1])
        return f"{host}:{found[2]}"

    @field_validator("public_url")
    @classmethod
    def _base_of_links(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[@?#\s]", url.strip()):
            raise ValueError("expected a URL with no login or query, like https://fleetmend.example.com")
        return parts.geturl().rstrip("/")

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if not self.callers and not is_loopback(self.address[0]):
            raise ValueError(
                f"listen is {self.listen}, beyond loopback, and with no authentication anyone there could start and "
                "approve repairs; add gateway.callers, or listen on 127.0.0.1"
            )
        if self.proxy and not self.callers:
            raise ValueError(
                "proxy guards only the board, and with no callers the API would be open to all who pass it; "
                "add at least one of gateway.callers"
            )
        known: dict[tuple[str, str], str] = {}
        for name, caller in self.callers.items():
            if caller.oidc and (first := known.setdefault((caller.oidc.email, caller.oidc.audience), name)) != name:
                raise ValueError(f"callers {first} and {name} have the same oidc email and audience")
        return self
