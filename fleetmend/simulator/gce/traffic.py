"""The record of every request, and the switches that spoil requests on their way in or out."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from fleetmend.simulator.gce.contract import METHODS, check_method_name
from fleetmend.simulator.gce.errors import check_injectable


@dataclass
class Request:
    method: str
    """Such as "reportHostAsFaulty" or "instances.get"; "unknown" if the path is not part of the API."""
    path: str
    target: str | None
    """The instance's or sub-block's name or id, as it was sent."""
    query: dict[str, str]
    """For Prometheus, this includes the fields of a posted form."""
    body: Any
    """Parsed JSON, the text itself if it is not JSON, or None."""
    time: float
    """When it arrived, in seconds since the epoch."""
    status: int | None = None
    """None until the reply is decided, and for good if the connection is dropped."""


Callback = Callable[[], object] | Callable[[Request], object]


@dataclass(kw_only=True)
class Switch:
    kind: Literal["spoil", "delay", "call"]
    method: str
    times: int | None
    after_effect: bool = True
    error: int | str | None = None
    """What a spoilt request is answered with. None drops the connection."""
    status: int | None = None
    seconds: float = 0
    callback: Callable[[Request], object] = lambda _: None


class Traffic:
    """In each switch, `times=None` means always. Drops and failures of one method take turns, in order."""

    def __init__(self) -> None:
        self._traffic_lock = threading.Lock()
        self._requests: list[Request] = []
        self._switches: list[Switch] = []

    def requests(self, method: str | None = None) -> list[Request]:
        if method not in (None, "unknown"):
            check_method_name(str(method))
        with self._traffic_lock:
            return [request for request in self._requests if method in (None, request.method)]

    def writes(self) -> list[Request]:
        """The requests that asked for a change, whether or not they got it."""
        return [r for r in self.requests() if r.method in METHODS and METHODS[r.method].writes]

    def drop_reply_to(self, method: str, times: int | None = 1) -> None:
        """The request takes effect, and then the connection is closed."""
        self._add(Switch(kind="spoil", method=method, times=times))

    def drop_request_to(self, method: str, times: int | None = 1) -> None:
        """The connection is closed, and the request has no effect."""
        self._add(Switch(kind="spoil", method=method, times=times, after_effect=False))

    def delay_reply_to(self, method: str, seconds: float, times: int | None = 1) -> None:
        """The request takes effect at once, and the reply follows that many real seconds later."""
        self._add(Switch(kind="delay", method=method, times=times, seconds=seconds))

    def fail(
        self,
        method: str,
        error: int | str,
        times: int | None = 1,
        after_effect: bool = False,
        *,
        status: int | None = None,
    ) -> None:
        """Answer with an HTTP status, "quota", or a documented token (with `status`, if given)."""
        check_injectable(error)
        self._add(
            Switch(
                kind="spoil",
                method=method,
                times=times,
                after_effect=after_effect,
                error=error,
                status=status,
            )
        )

    def on_request(self, method: str, callback: Callback, after_effect: bool = True, times: int | None = 1) -> None:
        """Call back before the reply is written, with the Request if the callback needs an argument."""
        function: Callable[..., object] = callback
        try:
            inspect.signature(function).bind()
        except TypeError:
            call = function
        else:

            def call(_: Request) -> object:
                return function()

        self._add(Switch(kind="call", method=method, times=times, after_effect=after_effect, callback=call))

    def clear_faults(self, method: str | None = None) -> None:
        """Take back the drops, delays, failures and callbacks of one method, or of all."""
        with self._traffic_lock:
            self._switches = [switch for switch in self._switches if method not in (None, switch.method)]

    def admit(self, request: Request) -> list[Switch]:
        """For the server: record a request, and use up the switches that apply to it."""
        with self._traffic_lock:
            self._requests.append(request)
            armed = [s for s in self._switches if s.method == request.method and s.times != 0]
            taken = [s for s in armed if s.kind == "call"]
            for kind in ("spoil", "delay"):
                taken += [s for s in armed if s.kind == kind][:1]
            for switch in taken:
                if switch.times is not None:
                    switch.times -= 1
            return taken

    def _add(self, switch: Switch) -> None:
        check_method_name(switch.method)
        if switch.times is not None and switch.times < 0:
            raise ValueError(f"times must be None or at least 0, not {switch.times}")
        with self._traffic_lock:
            self._switches.append(switch)
