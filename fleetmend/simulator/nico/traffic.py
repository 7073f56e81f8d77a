"""The record of every request to a site, and the switches that spoil requests on their way in or out."""

import inspect
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from grpc import StatusCode

from fleetmend.simulator.nico.errors import HttpRefusal, Refusal
from fleetmend.simulator.nico.reads import READS
from fleetmend.simulator.nico.relays import RELAYS
from fleetmend.simulator.nico.writes import WRITES

_Reply = TypeVar("_Reply")

_HARMLESS = {*READS, *RELAYS, "metrics", "rest.metadata", "rest.instances", "nmxm.partitions", "nmxm.gpus"}
_KNOWN = {*_HARMLESS, *WRITES, "rest.release", "rest.reboot", "rest.online_repair"}


@dataclass
class Request:
    method: str
    """An RPC's present name, served or not; over HTTP, one like "metrics", "rest.release", "nmxm.gpus", "unknown"."""
    request: Any
    """The decoded message; the bytes, for an RPC that is not served; the path, over HTTP."""
    carried_out: float | None = field(default=None, compare=False)
    """When, in seconds since the epoch. None if it was refused, or dropped on its way in."""


class Dropped(Exception):
    """The client is to get no answer."""


@dataclass(kw_only=True)
class _Switch:
    method: str
    times: int | None
    after_effect: bool
    action: Callable[[Request], object]
    spoils: bool = True


class Traffic:
    """In each switch, `times=None` means always. Drops and failures of one method take turns, in order."""

    def __init__(self) -> None:
        self._traffic_lock = threading.Lock()
        self._requests: list[Request] = []
        self._switches: list[_Switch] = []
        self.crashes: list[Exception] = []
        """What callbacks and handlers raised by mistake. Leaving the `with` block raises the first."""

    def requests(self, method: str | None = None) -> list[Request]:
        with self._traffic_lock:
            return [request for request in self._requests if method in (None, request.method)]

    def writes(self) -> list[Request]:
        """Every request that is not known to be a read, whether or not it had an effect."""
        return [request for request in self.requests() if request.method not in _HARMLESS]

    def fail(
        self,
        method: str,
        code: StatusCode | str | int = StatusCode.UNAVAILABLE,
        times: int | None = 1,
        after_effect: bool = False,
        *,
        details: str = "injected failure",
    ) -> None:
        """Answers with a gRPC code, which may be given by name; or, on an HTTP route, with a status."""
        status = StatusCode[code] if isinstance(code, str) else code

        def refuse(_: Request) -> None:
            raise Refusal(status, details) if isinstance(status, StatusCode) else HttpRefusal(status, details)

        self._add(_Switch(method=method, times=times, after_effect=after_effect, action=refuse))

    def drop_reply_to(self, method: str, times: int | None = 1) -> None:
        """The request takes effect, and the client gets what a broken connection gives: UNAVAILABLE."""
        self._add(_Switch(method=method, times=times, after_effect=True, action=_drop))

    def drop_request_to(self, method: str, times: int | None = 1) -> None:
        """The client sees the same, and the request has no effect."""
        self._add(_Switch(method=method, times=times, after_effect=False, action=_drop))

    def on_request(
        self, method: str, callback: Callable[..., object], after_effect: bool = True, times: int | None = 1
    ) -> None:
        """Calls back before the reply is sent, with the Request if the callback needs an argument."""
        action: Callable[[Request], object] = callback
        try:
            inspect.signature(callback).bind()
        except TypeError:
            pass
        else:
            action = lambda _: callback()  # noqa: E731
        self._add(_Switch(method=method, times=times, after_effect=after_effect, action=action, spoils=False))

    def clear_faults(self, method: str | None = None) -> None:
        """Takes back the drops, failures and callbacks of one method, or of all."""
        with self._traffic_lock:
            self._switches = [switch for switch in self._switches if method not in (None, switch.method)]

    def serve(self, request: Request, effect: Callable[[], _Reply]) -> _Reply:
        """For the servers: records a request, and carries it out between the switches that apply to it."""
        switches = self._admit(request)
        try:
            for switch in switches:
                if not switch.after_effect:
                    switch.action(request)
            try:
                reply = effect()
                request.carried_out = time.time()
                return reply
            finally:
                for switch in switches:
                    if switch.after_effect:
                        switch.action(request)
        except (Refusal, HttpRefusal, Dropped):
            raise
        except Exception as error:
            self.crashes.append(error)
            raise

    def _admit(self, request: Request) -> list[_Switch]:
        with self._traffic_lock:
            self._requests.append(request)
            armed = [s for s in self._switches if s.method == request.method and s.times != 0]
            taken = [s for s in armed if not s.spoils] + [s for s in armed if s.spoils][:1]
            for switch in taken:
                if switch.times is not None:
                    switch.times -= 1
            return taken

    def _add(self, switch: _Switch) -> None:
        if switch.method not in _KNOWN:
            raise ValueError(f"{switch.method!r} is not served. The methods are {', '.join(sorted(_KNOWN))}.")
        with self._traffic_lock:
            self._switches.append(switch)


def _drop(_: Request) -> None:
    raise Dropped
