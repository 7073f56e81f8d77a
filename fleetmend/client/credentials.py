"""From the config's TLS and API key files to the SDK's settings. No message quotes what a file holds."""

from __future__ import annotations

import asyncio
import contextlib
import re
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from temporalio.service import ServiceClient, TLSConfig

from fleetmend.contracts.errors import ConfigError
from fleetmend.secret_files import BadContent, CannotRead, read_pem, read_text

if TYPE_CHECKING:
    from fleetmend.config.temporal import TemporalSettings

T = TypeVar("T")

_REREAD_SECONDS = 5


def credentials(settings: TemporalSettings) -> dict[str, Any]:
    found: dict[str, Any] = {"api_key": _api_key(settings.api_key_file)} if settings.api_key_file else {}
    if (tls := settings.tls) is not None:
        found["tls"] = TLSConfig(
            server_root_ca_cert=_pem(tls.ca_file, "ca_file", "CERTIFICATE"),
            client_cert=_pem(tls.cert_file, "cert_file", "CERTIFICATE"),
            client_private_key=_pem(tls.key_file, "key_file", "(RSA |EC )?PRIVATE KEY"),
            domain=tls.server_name,
        )
    return found


def follow_api_key(service: ServiceClient, path: Path) -> None:
    """For as long as the connection is in use. A file that is being replaced leaves the old key in place."""
    loop, alive = asyncio.get_running_loop(), weakref.ref(service)

    def reread() -> None:
        if (current := alive()) is not None:
            with contextlib.suppress(ConfigError):
                current.update_api_key(_api_key(path))
            loop.call_later(_REREAD_SECONDS, reread)

    loop.call_later(_REREAD_SECONDS, reread)


def _api_key(path: Path) -> str:
    key = _read(read_text, path, "api_key_file").strip()
    if not re.fullmatch(r"[!-~]+", key):
        raise ConfigError(f"temporal.api_key_file: {path} must hold the key alone, on one line.")
    return key


def _pem(path: Path | None, key: str, label: str) -> bytes | None:
    if path is None:
        return None
    pem = _read(read_pem, path, f"tls.{key}")
    if not re.search(f"-----BEGIN {label}-----".encode(), pem):
        what = "certificate" if label == "CERTIFICATE" else "unencrypted private key"
        raise ConfigError(f"temporal.tls.{key}: {path} holds no {what} in PEM form.")
    return pem


def _read(read: Callable[[Path], T], path: Path, key: str) -> T:
    try:
        return read(path)
    except CannotRead as error:
        raise ConfigError(f"temporal.{key}: cannot read {path}: {error}.") from None
    except BadContent as error:
        raise ConfigError(f"temporal.{key}: {path} {error}.") from None
