"""Slowing down whoever keeps giving wrong tokens."""

import time

from fastapi import Request

_FREE, _STEP_SECONDS, _LONGEST_SECONDS = 10, 0.25, 5
_FORGOTTEN_AFTER_SECONDS = 600
_MOST_PEERS = 10_000


class Guesses:
    """Only refusals wait. Behind a load balancer all share one address, and no stranger may hold up an alert."""

    def __init__(self) -> None:
        self._wrong: dict[str, tuple[int, float]] = {}

    def delay_for(self, request: Request, status: int) -> float:
        """In seconds."""
        has_tried = "authorization" in request.headers or request.method == "POST"
        if status != 401 or not has_tried or request.client is None:
            return 0
        peer, now = request.client.host, time.monotonic()
        count, last = self._wrong.pop(peer, (0, now))
        count = count + 1 if now - last < _FORGOTTEN_AFTER_SECONDS else 1
        self._wrong[peer] = count, now
        if len(self._wrong) > _MOST_PEERS:
            del self._wrong[next(iter(self._wrong))]
        return min(max(count - _FREE, 0) * _STEP_SECONDS, _LONGEST_SECONDS)
