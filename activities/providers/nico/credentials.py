"""The certificates for NICo's gRPC API."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache

from fleetmend.activities.credentials import load_pem
from fleetmend.activities.errors import Denied
from fleetmend.activities.providers.nico.endpoint import Endpoint


@dataclass(frozen=True)
class NicoCredentials:
    ca: bytes | None = field(default=None, repr=False)
    cert: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)


def load_credentials(endpoint: Endpoint) -> NicoCredentials:
    """Checked here, because all that a failed handshake says of our own certificate is that the socket closed."""
    if endpoint.cert_file is None or endpoint.key_file is None:
        return NicoCredentials()
    found = NicoCredentials(
        load_pem(endpoint.ca_file, "NICo's CA certificate") if endpoint.ca_file else None,
        load_pem(endpoint.cert_file, "the client certificate for NICo"),
        load_pem(endpoint.key_file, "the client key for NICo"),
    )
    (start, end), now = _validity(endpoint, found), datetime.now(UTC)
    if now > end:
        message = f"The client certificate {endpoint.cert_file} expired on {end:%Y-%m-%d at %H:%M} UTC."
        raise Denied("certificate_expired", message, fix="Renew it. The worker picks up the new files by itself.")
    if now < start:
        message = f"The client certificate {endpoint.cert_file} is not valid until {start:%Y-%m-%d at %H:%M} UTC."
        raise Denied("certificate_not_yet_valid", message, fix="Check the worker's clock, or wait until then.")
    return found


@lru_cache(maxsize=32)
def _validity(endpoint: Endpoint, found: NicoCredentials) -> tuple[datetime, datetime]:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key
    from cryptography.x509 import load_pem_x509_certificates

    fix = "Point the settings at the PEM files that nico-admin-cli uses."
    try:
        problem = f"{endpoint.ca_file} holds no CA certificate in PEM form."
        if found.ca is not None:
            load_pem_x509_certificates(found.ca)
        problem = f"{endpoint.cert_file} holds no certificate in PEM form."
        certificate = load_pem_x509_certificates(found.cert or b"")[0]
        problem = f"{endpoint.key_file} holds no private key in PEM form, or one that needs a passphrase."
        matches = load_pem_private_key(found.key or b"", None).public_key() == certificate.public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Denied("bad_credentials", problem, fix=fix) from None
    if not matches:
        raise Denied("bad_credentials", f"{endpoint.key_file} is not the key of {endpoint.cert_file}.", fix=fix)
    return certificate.not_valid_before_utc, certificate.not_valid_after_utc
