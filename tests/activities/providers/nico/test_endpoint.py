"""Finding a site by the config, or by the admin CLI's settings. Nothing here connects."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from fleetmend.activities.errors import Permanent
from fleetmend.activities.providers.nico.endpoint import Endpoint, find_endpoint
from fleetmend.config.nico import NicoSettings

CLI = {"api_url": "https://file:1079", "root_ca_path": "/ca", "client_cert_path": "/cert", "client_key_path": "/key"}
FROM_FILE = Endpoint("file", 1079, False, Path("/ca"), Path("/cert"), Path("/key"))
FILES = {"cert_file": "/cert", "key_file": "/key"}


@pytest.fixture(autouse=True)
def cli_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for key in CLI:
        monkeypatch.delenv(key.upper(), raising=False)
    (tmp_path / ".config").mkdir()
    return tmp_path / ".config/nico_api_cli.json"


def complaint(**settings):
    with pytest.raises(Permanent) as raised:
        find_endpoint(NicoSettings(**settings))
    assert raised.value.reason == "nico_not_configured"
    return f"{raised.value.message} {raised.value.fix}"


@pytest.mark.parametrize(
    ("address", "dialled"),
    [("nico:443", "nico:443"), ("nico", "nico:1079"), ("HTTPS://Nico/", "nico:443"), ("[::1]:9", "[::1]:9")],
)
def test_an_address_may_be_typed_in_several_ways(address, dialled):
    assert str(find_endpoint(NicoSettings(address=address, **FILES))) == dialled


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"address": "https://me:pw@nico"}, "no path or password"),
        ({"address": "unix:/run/nico"}, "expected host:port"),
        ({"address": "nico:99999"}, "expected host:port"),
        ({"address": "https://nico", "plaintext": True}, "not https"),
        ({"plaintext": True}, "needs an address"),
        ({"address": "http://nico", **FILES}, "this is plaintext"),
        ({"cert_file": "/cert"}, "go together"),
        ({"metrics": "nico:1080"}, "expected a URL"),
        ({"rest": {"url": "http://nico", "org": "acme", "token_file": "/t"}}, "expected https"),
        ({"rest": {"url": "https://nico", "org": "../x", "token_file": "/t"}}, "rest.org"),
        ({"nmxm": {"url": "https://me:pw@nmx", "user": "me", "password_file": "/p"}}, "no password"),
    ],
)
def test_a_mistake_in_the_config_is_named(settings, said):
    with pytest.raises(ValidationError, match=said):
        NicoSettings(**settings)


def test_with_no_settings_anywhere_it_says_what_to_set():
    assert "CLIENT_CERT_PATH" in complaint()


def test_a_configured_address_does_not_borrow_the_clis_certificate(cli_file):
    cli_file.write_text(json.dumps(CLI))

    assert "needs a client certificate" in complaint(address="nico")


def test_the_clis_file_is_read_under_its_old_name_unless_the_new_one_is_there(cli_file):
    cli_file.with_name("carbide_api_cli.json").write_text(json.dumps(CLI | {"rms_root_ca_path": None}))
    assert find_endpoint(NicoSettings()) == FROM_FILE

    cli_file.write_text(json.dumps(CLI | {"api_url": "newer"}))
    assert str(find_endpoint(NicoSettings())) == "newer:443"


def test_variables_outrank_the_file_but_half_a_key_pair_does_not(cli_file, monkeypatch):
    cli_file.write_text(json.dumps(CLI))
    monkeypatch.setenv("API_URL", "https://variable:1")
    monkeypatch.setenv("CLIENT_CERT_PATH", "/other")

    found = find_endpoint(NicoSettings())

    assert (str(found), found.cert_file) == ("variable:1", Path("/cert"))


def test_the_clis_default_address_is_used_only_with_a_certificate(cli_file):
    cli_file.write_text(json.dumps({"root_ca_path": "/ca"}))
    assert "Nothing says where NICo is" in complaint()

    cli_file.write_text(json.dumps(CLI | {"api_url": None}))
    assert find_endpoint(NicoSettings()).host == "carbide-api.forge-system.svc.cluster.local"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(cli_file, encoding):
    cli_file.write_text(json.dumps(CLI, indent=2), encoding, newline="\r\n")

    assert find_endpoint(NicoSettings()) == FROM_FILE


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"", "line 1"), (b"[]", "expected an object"), (b'{"api_url": 5}', "strings"), (b'{"a": "\xe9"}', "UTF-8")],
)
def test_a_broken_file_is_named(cli_file, content, said):
    cli_file.write_bytes(content)

    assert said in complaint()
    assert str(cli_file) in complaint()


def test_a_bad_url_is_not_quoted_since_it_may_hold_a_password(monkeypatch):
    monkeypatch.setenv("API_URL", "https://me:hunter2@nico")

    assert "Bad API_URL" in complaint()
    assert "hunter2" not in complaint()
