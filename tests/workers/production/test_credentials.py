import contextlib

import pytest

from fleetmend import ConfigError, TemporalUnavailable
from fleetmend.client.connection import connect
from fleetmend.config.loading import load_config
from tests.drill import eventually

pytestmark = pytest.mark.slow


async def reach(**temporal):
    return await connect(load_config(None, {"temporal": temporal}))


@pytest.mark.parametrize("client", [None, "admin"], ids=["tls", "mtls"])
async def test_certificates_come_from_the_config(front, client):
    connection = await reach(**front.settings(client, server_name="localhost"))

    assert (await connection.temporal.count_workflows("WorkflowId = 'none'")).count == 0


async def test_temporals_own_variables_work_too(front, monkeypatch):
    front.keys = {"secret"}
    monkeypatch.setenv("TEMPORAL_ADDRESS", front.tls)
    monkeypatch.setenv("TEMPORAL_API_KEY", "secret")
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(front.certificates.ca_file))

    assert (await reach()).description == f"Temporal at {front.tls}"


async def test_no_variable_sends_the_configs_key_in_the_clear(front, connection, monkeypatch):
    monkeypatch.setenv("TEMPORAL_TLS", "false")

    with pytest.raises(TemporalUnavailable, match="TLS"):
        await reach(
            address=connection.temporal.service_client.config.target_host, api_key_file=front.key_file("secret")
        )


async def test_api_key_is_rotated_with_no_restart(front):
    front.keys = {"first"}
    connection = await reach(**front.settings(), api_key_file=front.key_file("\ufefffirst\r\n"))
    front.keys = {"second"}
    with pytest.raises(TemporalUnavailable, match="unauthorized"):
        await connection.ping()

    front.key_file("second")

    async def answered():
        with contextlib.suppress(TemporalUnavailable):
            await connection.ping()
            return True

    assert await eventually(answered)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("no tls", "set temporal.tls"),
        ("system roots", "temporal.tls.ca_file"),
        ("other name", "temporal.tls.server_name"),
        ("no certificate", "client certificate"),
        ("expired", "client certificate"),
        ("wrong key", "temporal.api_key_file"),
        ("plain server", "TLS"),
    ],
)
async def test_mistake_is_named_and_no_secret_shown(front, connection, mistake, said):
    front.keys = {"right"} if mistake == "wrong key" else None
    settings = {
        "no tls": {"address": front.tls},
        "system roots": {"address": front.tls, "tls": True},
        "other name": front.settings(server_name="temporal.example"),
        "no certificate": front.settings() | {"address": front.mtls},
        "expired": front.settings("expired"),
        "wrong key": front.settings() | {"api_key_file": front.key_file("hunter2")},
        "plain server": front.settings() | {"address": connection.temporal.service_client.config.target_host},
    }[mistake]

    with pytest.raises(TemporalUnavailable, match=said) as raised:
        await reach(**settings)

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("temporal", "said"),
    [
        ({"address": "127.0.0.1:9", "api_key_file": "/absent"}, "api_key_file: cannot read /absent"),
        ({"address": "127.0.0.1:9", "api_key_file": __file__}, "the key alone"),
        ({"address": "127.0.0.1:9", "tls": {"ca_file": "/dev/null"}}, "ca_file: /dev/null holds no certificate"),
        ({"address": "127.0.0.1:9", "tls": {"cert_file": "/a"}}, "both cert_file and key_file"),
        ({"address": "127.0.0.1:9", "tls": {"ca": "/a"}}, "unknown key temporal.tls.ca "),
        ({"tls": True}, "no temporal.address"),
    ],
)
async def test_bad_setting_is_named_before_any_call(temporal, said):
    with pytest.raises(ConfigError, match=said):
        await reach(**temporal)
