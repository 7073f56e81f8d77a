import socket

import pytest
import yaml

from fleetmend import ConfigError
from fleetmend.config.loading import load_config
from fleetmend.workers.gateway.server import Gateway

OIDC = {"audience": "a", "email": "push@example.com"}
PROXY = {"header": "X-User", "peers": "10.0.0.0/24", "viewers": "*"}


@pytest.fixture
def load(tmp_path):
    def load(**gateway):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump({"gateway": {"listen": 0} | gateway}))
        return load_config(tmp_path / "config.yaml")

    return load


@pytest.mark.parametrize(
    ("typed", "address"),
    [(9000, ("127.0.0.1", 9000)), (" LocalHost:80", ("127.0.0.1", 80)), ("[::1]:0", ("::1", 0))],
)
def test_listen_is_read_as_people_type_it(load, typed, address):
    assert load(listen=typed).gateway.address == address


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        *(({"listen": wide}, "beyond loopback") for wide in ("0.0.0.0:80", ":80", "[::]:80", "gateway.example:80")),
        *(({"listen": bad}, "HOST:PORT") for bad in ("http://127.0.0.1:80", "127.0.0.1", "127.0.0.1:99999")),
        ({"public_url": "fleetmend.example"}, "expected a URL"),
        ({"public_url": "https://me:hunter2@fleetmend.example"}, "no login"),
        ({"max_body": "lots"}, "gateway.max_body"),
        ({"callers": {"a": {"role": "viewer"}}}, "exactly one of"),
        ({"callers": {"a": {"token": "hunter2"}}}, "did you mean token_file"),
        ({"callers": {"a": {"token_file": "t", "role": "admin"}}}, "alerts, viewer, operator"),
        ({"callers": {"a": {"hmac": {"secret_file": "s"}, "role": "operator"}}}, "role must be alerts"),
        ({"callers": {"a": {"oidc": OIDC | {"jwks_url": "http://keys.example"}}}}, "https://"),
        ({"callers": {"a": {"oidc": OIDC}, "b": {"oidc": OIDC}}}, "a and b have the same"),
        ({"proxy": PROXY}, "at least one of gateway.callers"),
        ({"proxy": PROXY | {"peers": "0.0.0.0/0"}}, "every address"),
        ({"proxy": PROXY | {"peers": "proxy.example"}}, "gateway.proxy.peers"),
        ({"proxy": PROXY | {"viewers": []}}, "lets nobody in"),
    ],
)
def test_unsafe_or_mistyped_key_is_refused_with_its_cause(load, keys, cause):
    with pytest.raises(ConfigError, match=cause) as refused:
        load(**keys)

    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (None, "cannot be read"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"# the token\nhunter2\n", "one line"),
        (b"\x80hunter2", "not text"),
        (b"alice-token\r\n", "alice and bob share a secret"),
    ],
)
def test_unusable_token_file_stops_the_start(load, callers, tmp_path, saved, cause):
    if saved:
        (tmp_path / "hunter2").write_bytes(saved)

    with pytest.raises(ConfigError, match=cause) as refused:
        Gateway(load(callers=callers | {"bob": {"token_file": str(tmp_path / "hunter2")}}))

    assert "bob" in str(refused.value)
    assert "hunter2" not in str(refused.value)


def test_port_in_use_is_named(load):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="already in use"):
        Gateway(load(listen=taken.getsockname()[1]))
