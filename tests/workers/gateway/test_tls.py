import ssl

import httpx
import pytest
from cryptography.hazmat.primitives import serialization

from fleetmend import ConfigError

pytestmark = pytest.mark.slow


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
