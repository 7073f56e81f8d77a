import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fleetmend import ConfigError

pytestmark = pytest.mark.slow


@pytest.fixture
def certify(tmp_path):
    def certify(name, encryption=None):
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        certificate = (
            x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
            .sign(key, hashes.SHA256())
        )
        pem, files = serialization.Encoding.PEM, {"cert_file": tmp_path / f"{name}.crt", "key_file": tmp_path / name}
        files["cert_file"].write_bytes(certificate.public_bytes(pem))
        files["key_file"].write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption or serialization.NoEncryption())
        )
        return files

    return certify


async def test_with_a_client_authority_only_its_certificates_connect(open_gateway, certify):
    server, known, stranger = certify("gateway"), certify("known"), certify("stranger")

    async def health(tls, own=None):
        context = ssl.create_default_context(cafile=server["cert_file"])
        if own:
            context.load_cert_chain(*own.values())
        http = await open_gateway(tls=tls, verify=context)
        assert http.base_url.scheme == "https"
        return (await http.get("/healthz")).status_code

    mutual = server | {"client_ca_file": known["cert_file"]}
    assert [await health(server), await health(mutual, known)] == [200, 200]
    for own in (None, stranger):
        with pytest.raises((httpx.TransportError, ssl.SSLError)):
            await health(mutual, own)


async def test_unusable_certificate_stops_the_start(open_gateway, certify, tmp_path):
    server = certify("gateway")

    for tls, cause in [
        (server | {"key_file": tmp_path / "absent"}, "Cannot read gateway.tls.key_file"),
        (server | {"key_file": certify("other")["key_file"]}, "its own key"),
        (certify("locked", serialization.BestAvailableEncryption(b"password")), "no password"),
        (server | {"client_ca_file": server["key_file"]}, "client_ca_file must hold"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            await open_gateway(tls=tls)
