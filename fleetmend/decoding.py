"""The one way from the bytes of a person's file, or of a sender's request, to text."""

import re

# By a byte order mark, or else by where the first character has its zeros. UTF-32's marks begin like UTF-16's.
_WIDE = {
    "utf-32-le": re.compile(rb"\xff\xfe\0\0|[^\0]\0\0\0"),
    "utf-32-be": re.compile(rb"\0\0\xfe\xff|\0\0\0[^\0]"),
    "utf-16-le": re.compile(rb"\xff\xfe|[^\0]\0"),
    "utf-16-be": re.compile(rb"\xfe\xff|\0[^\0]"),
}


def encoding_of(start: bytes) -> str:
    """From the first four bytes."""
    return next((encoding for encoding, sign in _WIDE.items() if sign.match(start)), "utf-8")


def saved_text(saved: bytes, errors: str = "strict", *, encoding: str | None = None) -> str:
    """As an editor or a shell saved it: PowerShell's `>` writes UTF-16. Raises UnicodeDecodeError.

    `encoding` is for a piece that lacks the file's start.
    """
    return saved.decode(encoding or encoding_of(saved), errors).removeprefix("\N{BYTE ORDER MARK}")
