import contextlib
import ipaddress
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fleetmend.config.settings import Config, merged
from fleetmend.workers.gateway.server import running_gateway
from tests.cli.conftest import shell as shell
from tests.drill import config_keys
from tests.workers.gateway.support import ROLES, ROUTES, TOKENS


@pytest.fixture
def callers(tmp_path):
    for name, token in TOKENS.items():
        (tmp_path / name).write_text(f"{token}\n")
    return {name: {"token_file": str(tmp_path / name), "role": role} for name, role in ROLES.items()}


@pytest.fixture
async def open_gateway(drill):
    """Takes keys of `gateway`, and gives an HTTP client of a new one."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_gateway(*, client=drill.client, verify=False, **keys):
            gateway = merged({"listen": "127.0.0.1:0"}, keys)
            config = Config.model_validate(config_keys(drill.fleet, routes=ROUTES, gateway=gateway))
            url = await stack.enter_async_context(running_gateway(client, config))
            http = httpx.AsyncClient(base_url=url, timeout=60, trust_env=False, verify=verify)
            return await stack.enter_async_context(http)

        yield open_gateway


@pytest.fixture
async def http(open_gateway, callers):
    return await open_gateway(callers=callers)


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
