"""Where a site's gRPC API is, by our config or else by the admin CLI's settings."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from fleetmend.activities.errors import Permanent
from fleetmend.config.nico import NicoSettings, split_address
from fleetmend.decoding import saved_text

_CLI_FILES = ("~/.config/nico_api_cli.json", "~/.config/carbide_api_cli.json")
_CLI_KEYS = ("api_url", "root_ca_path", "client_cert_path", "client_key_path")
_IN_CLUSTER = "https://carbide-api.forge-system.svc.cluster.local:1079"
_WHAT_TO_SET = (
    "Set nico.address, ca_file, cert_file and key_file in the pool's config; or as for nico-admin-cli, set API_URL, "
    f"ROOT_CA_PATH, CLIENT_CERT_PATH and CLIENT_KEY_PATH, or the same keys in lower case in {_CLI_FILES[0]}."
)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    plaintext: bool
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    server_name: str | None = None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def find_endpoint(settings: NicoSettings) -> Endpoint:
    address, ca, cert, key = settings.address, settings.ca_file, settings.cert_file, settings.key_file
    if address is None:
        address, cli_ca, cli_cert, cli_key = _from_the_cli()
        ca, cert, key = ca or cli_ca, cert or cli_cert, key or cli_key
    if address is None and cert is None:
        raise Permanent("nico_not_configured", "Nothing says where NICo is.", fix=_WHAT_TO_SET)
    scheme, host, port = split_address(address or _IN_CLUSTER)
    if settings.plaintext or scheme == "http":
        return Endpoint(host, port, plaintext=True)
    if cert is None:
        message = f"NICo at {host}:{port} needs a client certificate and its key, and they are not both set."
        raise Permanent("nico_not_configured", message, fix=_WHAT_TO_SET)
    return Endpoint(host, port, False, ca, cert, key, settings.server_name)


def _from_the_cli() -> tuple[str | None, Path | None, Path | None, Path | None]:
    found = {key: value for key in _CLI_KEYS if (value := os.environ.get(key.upper(), "").strip())}
    pair = {"client_cert_path", "client_key_path"}
    if not pair <= found.keys():
        # As the CLI does, so that a certificate never meets another source's key.
        found = {key: value for key, value in found.items() if key not in pair}
    source = "API_URL" if "api_url" in found else "api_url in the admin CLI's file"
    if len(found) < len(_CLI_KEYS):
        found = _cli_file() | found
    if (url := found.get("api_url")) is not None:
        url = url if "://" in url else f"https://{url}"
        try:
            split_address(url)
        except ValueError as error:
            raise Permanent("nico_not_configured", f"Bad {source}: {error}.", fix=_WHAT_TO_SET) from None
    ca, cert, key = (Path(os.path.expanduser(found[name])) if name in found else None for name in _CLI_KEYS[1:])
    return (url, ca, cert, key) if cert and key else (url, ca, None, None)


def _cli_file() -> dict[str, str]:
    path = next(filter(os.path.isfile, map(os.path.expanduser, _CLI_FILES)), None)
    if path is None:
        return {}
    try:
        keys = json.loads(saved_text(Path(path).read_bytes()))
    except OSError as error:
        problem = str(error.strerror)
    except json.JSONDecodeError as error:
        problem = f"it is not JSON (line {error.lineno}: {error.msg})"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError:
        problem = "it is not UTF-8"
    else:
        if isinstance(keys, dict) and all(isinstance(keys.get(key), str | None) for key in _CLI_KEYS):
            return {key: value for key in _CLI_KEYS if (value := (keys.get(key) or "").strip())}
        problem = f"expected an object with the strings {', '.join(_CLI_KEYS)}"
    fix = "Mend that file, or set nico.address in the pool's config."
    raise Permanent("nico_not_configured", f"Cannot use the admin CLI's settings in {path}: {problem}.", fix=fix)
