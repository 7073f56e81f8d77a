"""The site's own certificate authorities, and the good and bad certificates that they sign."""

from pathlib import Path
from typing import Literal

from cryptography import x509

from fleetmend.simulator.certificates import issue, named

ClientKind = Literal["admin", "expired", "non_admin", "untrusted"]
ADMINS = "nico-admins"


def is_admin(certificate_pem: bytes) -> bool:
    """NICo knows an admin by the issuer. A service's certificate is trusted too, and is no admin's."""
    return x509.load_pem_x509_certificate(certificate_pem).issuer == named(ADMINS)


class Certificates:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._services, self._admins = issue("nico-services"), issue(ADMINS)
        self._written: set[ClientKind] = set()
        self.trusted = self._services.certificate_pem + self._admins.certificate_pem
        self.server = issue("nico-api", self._services)
        directory.mkdir(parents=True, exist_ok=True)
        self.ca_file = directory / "ca.pem"
        self.ca_file.write_bytes(self._services.certificate_pem)

    def expire_server(self) -> None:
        self.server = issue("nico-api", self._services, expired=True)

    def client(self, kind: ClientKind) -> tuple[Path, Path]:
        """The files of a certificate and of its key."""
        cert_file, key_file = self._directory / f"{kind}.pem", self._directory / f"{kind}.key"
        if kind not in self._written:
            issuers = {"admin": self._admins, "expired": self._admins, "non_admin": self._services}
            issuer = issue("strangers") if kind == "untrusted" else issuers[kind]
            identity = issue("operator", issuer, expired=kind == "expired")
            cert_file.write_bytes(identity.certificate_pem)
            key_file.touch(mode=0o600)
            key_file.write_bytes(identity.key_pem)
            self._written.add(kind)
        return cert_file, key_file
