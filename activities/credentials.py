"""An activity's secrets and certificates, read at every use so that rotated files are picked up."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from fleetmend.activities.errors import Denied
from fleetmend.secret_files import BadContent, CannotRead, read_pem, read_secret

T = TypeVar("T")


def load_pem(path: Path, what: str) -> bytes:
    return _or_denied(read_pem, path, what)


def load_secret(path: Path, what: str) -> str:
    return _or_denied(read_secret, path, what)


def _or_denied(read: Callable[[Path], T], path: Path, what: str) -> T:
    try:
        return read(path)
    except CannotRead as error:
        fix = "Put it where the worker can read it, or mend the path."
        raise Denied("no_credentials", f"Cannot read {what}, {path}: {error}.", fix=fix) from None
    except BadContent as error:
        message = f"{path} does not hold {what}: it {error}."
        raise Denied("bad_credentials", message, fix="Mend the file, or its path in the config.") from None
