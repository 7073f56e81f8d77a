"""What the HTTP server needs of each API that it serves."""

from typing import Protocol

from fleetmend.simulator.gce.errors import TOKENS, Json
from fleetmend.simulator.gce.traffic import Request

Reply = tuple[int, Json]


class Service(Protocol):
    def answer(self, request: Request) -> Reply: ...

    def injected(self, error: int | str, status: int | None) -> Reply:
        """What `fail` asked for, in this API's own envelope."""


def status_of(error: int | str, status: int | None) -> int:
    """An injected failure for an API other than Compute Engine's, which alone has tokens and a 403 for quota."""
    if isinstance(error, int):
        return error
    return 429 if error == "quota" else status or TOKENS[error][0]
