"""The one reader of tokens, passwords, keys and certificates.

No error quotes a file's content, nor its path: people paste the secret itself where the path belongs.
"""

from pathlib import Path

from fleetmend.decoding import saved_text

_LARGEST = 2**20
"""Several times a bundle of every public CA."""


class CannotRead(Exception):
    """The text is the system's, like "Permission denied"."""


class BadContent(Exception):
    """The text goes on from the file's name, like "is empty"."""


def read_secret(path: Path) -> str:
    secret = read_text(path).strip()
    if not secret:
        raise BadContent("is empty")
    if not secret.isprintable():
        raise BadContent("must hold one line, the secret alone")
    return secret


def read_pem(path: Path) -> bytes:
    """The comments between the blocks may be in any encoding."""
    return saved_text(_read(path), "replace").encode("ascii", "replace")


def read_text(path: Path) -> str:
    try:
        return saved_text(_read(path))
    except UnicodeError:
        raise BadContent("is not text; save it as UTF-8") from None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            saved = file.read(_LARGEST + 1)
    except OSError as error:
        raise CannotRead(error.strerror) from None
    except ValueError:
        raise CannotRead("No file can have that name") from None
    if len(saved) > _LARGEST:
        raise BadContent("is far too large for a secret or a certificate")
    return saved
