"""A pool's Google credentials as HTTP headers, for the APIs that we call without a library of Google's."""

import asyncio
import functools
import threading
from typing import Any

from fleetmend.activities.providers.gce.errors import translate
from fleetmend.config.pools import Credentials


class GoogleLogin:
    def __init__(self, kind: Credentials, timeout: float) -> None:
        self._kind, self._timeout = kind, timeout
        self._refreshing = threading.Lock()
        self._credentials: Any = None

    async def headers(self, url: str) -> dict[str, str]:
        return {} if self._kind is Credentials.ANONYMOUS else await asyncio.to_thread(self._headers, url)

    def forget(self) -> None:
        """After a refusal, so that a new login is picked up."""
        self._credentials = None

    def _headers(self, url: str) -> dict[str, str]:
        import google.auth
        from google.auth.transport.requests import Request

        headers: dict[str, str] = {}
        try:
            with self._refreshing:
                credentials = self._credentials
                if credentials is None:
                    credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
                # Refreshes the token when it is due, and adds the quota project that a person's login needs.
                credentials.before_request(functools.partial(Request(), timeout=self._timeout), "GET", url, headers)
                self._credentials = credentials
        except Exception as error:
            self.forget()
            raise translate(error, "get an access token", writes=False) from None
        return headers
