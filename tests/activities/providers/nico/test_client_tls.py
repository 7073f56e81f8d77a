"""Each way in which connecting goes wrong has its own message."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from fleetmend.activities.errors import Denied, Transient
from fleetmend.activities.providers.nico import credentials
from fleetmend.activities.providers.nico.client import NicoClients
from fleetmend.config.settings import OWN_POOL, Config
from fleetmend.simulator.nico import NicoSite
from tests.activities.providers.nico.scripted import connected, failure, scripted_http


def keys_of(site, certificate="admin", **changes):
    return site.pool_config(certificate)["nico"] | changes


async def refusal(keys, kind, reason):
    async with connected(**keys) as client:
        error = await failure(client.host_ids(), kind, reason)
    assert "BEGIN" not in error.message
    return f"{error.message} {error.fix}"


async def test_an_expired_certificate_is_named_with_its_date(site):
    keys = keys_of(site, "expired")
    end = x509.load_pem_x509_certificate(Path(keys["cert_file"]).read_bytes()).not_valid_after_utc  # noqa: ASYNC240

    assert f"{keys['cert_file']} expired on {end:%Y-%m-%d}" in await refusal(keys, Denied, "certificate_expired")


async def test_a_certificate_from_the_future_points_at_the_clock(site, monkeypatch):
    class Behind(datetime):
        @staticmethod
        def now(zone):
            return datetime.now(UTC) - timedelta(days=99)

    monkeypatch.setattr(credentials, "datetime", Behind)

    assert "clock" in await refusal(keys_of(site), Denied, "certificate_not_yet_valid")


async def test_a_services_certificate_is_not_an_admins(site):
    assert "non_admin.pem" in await refusal(keys_of(site, "non_admin"), Denied, "not_an_admin")


async def test_a_certificate_that_the_site_does_not_trust_is_suspected(site):
    async with connected(**keys_of(site, "untrusted")) as client:
        with pytest.raises((Denied, Transient)) as raised:  # by whether the server sends an alert, or just hangs up
            await client.host_ids()

    assert "trusts" in raised.value.fix


@pytest.mark.parametrize("ca", ["another", "none"])
async def test_the_wrong_ca_is_named(site, ca):
    ca_file = site.certificates.client("untrusted")[0] if ca == "another" else None

    assert "nico.ca_file" in await refusal(keys_of(site, ca_file=ca_file), Denied, "untrusted_server")


async def test_an_expired_server_certificate_is_not_taken_for_a_wrong_ca(site):
    site.expire_server_certificate()

    await refusal(keys_of(site), Denied, "server_certificate_expired")


async def test_server_name_is_what_the_servers_certificate_is_held_to(site):
    await refusal(keys_of(site, server_name="other.invalid"), Denied, "wrong_server_name")

    async with connected(**keys_of(site, server_name="localhost")) as client:
        assert await client.host_ids() == []


async def test_plaintext_against_tls_suggests_tls(site):
    assert "expects TLS" in await refusal({"address": site.address, "plaintext": True}, Transient, "nico_unreachable")


async def test_tls_against_plaintext_suggests_plaintext(site, tmp_path):
    with NicoSite(tmp_path / "plain", tls=False) as plain:
        assert "nico.plaintext" in await refusal(keys_of(site, address=plain.address), Denied, "not_tls")


async def test_a_site_that_is_down_is_named(tmp_path):
    with NicoSite(tmp_path) as site:
        keys = keys_of(site)

    assert site.address in await refusal(keys, Transient, "nico_unreachable")


@pytest.mark.parametrize("key", ["ca_file", "cert_file", "key_file"])
async def test_a_file_that_is_missing_or_not_pem_is_named(site, tmp_path, key):
    keys = keys_of(site, **{key: tmp_path / "odd"})
    assert f"{tmp_path}/odd: No such file" in await refusal(keys, Denied, "no_credentials")

    (tmp_path / "odd").write_bytes(b"\x30\x82 DER")
    assert f"{tmp_path}/odd holds no" in await refusal(keys, Denied, "bad_credentials")


async def test_a_key_that_is_anothers_or_locked_is_named(site):
    key_file = site.certificates.client("non_admin")[1]
    assert "is not the key of" in await refusal(keys_of(site, key_file=key_file), Denied, "bad_credentials")

    key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"secret")
    key_file.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked))
    assert "passphrase" in await refusal(keys_of(site, key_file=key_file), Denied, "bad_credentials")


async def test_files_saved_on_windows_work(site):
    for path in (site.certificates.ca_file, *site.certificates.client("admin")):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")

    async with connected(**keys_of(site)) as client:
        assert await client.host_ids() == []


async def test_rotated_files_are_picked_up_while_a_connection_is_open(site):
    async with connected(**keys_of(site, "non_admin")) as client:
        await failure(client.host_ids(), Denied, "not_an_admin")

        for new, old in zip(site.certificates.client("admin"), site.certificates.client("non_admin"), strict=True):
            shutil.copy(new, old)

        assert await client.host_ids() == []


async def test_with_no_config_the_admin_clis_settings_are_read_at_first_use(site, monkeypatch, tmp_path):
    clients = NicoClients(Config())
    client, host = clients[OWN_POOL], site.add_host()
    for name, value in (site.cli_environment() | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)

    assert await client.host_ids() == [host.id]

    await clients.close()


async def test_a_proxy_in_the_environment_is_not_used_for_loopback(site, monkeypatch):
    site.add_host()
    with scripted_http() as proxy:
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_grpc_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)

        async with connected(**keys_of(site)) as client:
            assert await client.host_ids()
            assert await client.metrics()

    assert proxy.heard == []
