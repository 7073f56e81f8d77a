"""One HTTP request to a service that has no library of its own here."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from fleetmend.activities.credentials import load_pem
from fleetmend.activities.errors import Denied
from fleetmend.config.gateway import is_loopback
from fleetmend.contracts.text import shortened


class NoReply(Exception):
    """The text names a cause, and never a header."""

    def __init__(self, cause: str, *, sent: bool) -> None:
        super().__init__(cause)
        self.sent = sent
        """Whether the request may have arrived."""


@contextlib.asynccontextmanager
async def session(url: str, ca_file: Path | None, seconds: float) -> AsyncIterator[httpx.AsyncClient]:
    trust = await asyncio.to_thread(trusting, ca_file)
    by_proxy = not is_loopback(urlsplit(url).hostname or "")
    try:
        client = httpx.AsyncClient(verify=trust, timeout=httpx.Timeout(None, connect=seconds / 2), trust_env=by_proxy)
    except (ImportError, ValueError):
        # The admin CLI reads a SOCKS proxy from the same variables.
        raise NoReply("the proxy in the environment is not an HTTP proxy", sent=False) from None
    try:
        async with client, asyncio.timeout(seconds):
            yield client
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL) as error:
        raise NoReply(shortened(str(error), 200) or "timed out while connecting", sent=False) from None
    except (httpx.HTTPError, ssl.SSLError, TimeoutError) as error:
        raise NoReply(type(error).__name__, sent=True) from None


def trusting(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return _context(load_pem(ca_file, "the CA certificate") if ca_file else None)
    except (ssl.SSLError, ValueError):
        raise Denied("bad_credentials", f"{ca_file} holds no certificate in PEM form.", fix="Mend ca_file.") from None


@functools.lru_cache(maxsize=16)
def _context(ca: bytes | None) -> ssl.SSLContext:
    if ca is None:
        return httpx.create_ssl_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ca.decode())
    return context
