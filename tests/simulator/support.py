"""Google's own client, aimed at a fleet, and a way to wait for the world."""

import time
from collections.abc import Callable
from typing import Any

import httpx
from google.auth.credentials import AnonymousCredentials
from google.cloud import compute_v1

from fleetmend.simulator import Fleet, Vm

SPEEDUP = 10_000
REPORT = {"disruptionSchedule": "IMMEDIATE", "faultReasons": [{"behavior": "PERFORMANCE"}]}
FILES = {"ckpt/a.bin": b"weights"}


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def settled(vm: Vm) -> None:
    eventually(lambda: not vm.under_repair)


def error_code(operation: compute_v1.Operation) -> str | None:
    return str(operation.error.errors[0].code) if "error" in operation else None


class Google:
    def __init__(self, fleet: Fleet) -> None:
        options: dict[str, Any] = {
            "credentials": AnonymousCredentials(),
            "client_options": {"api_endpoint": fleet.endpoint},
        }
        self.instances = compute_v1.InstancesClient(**options)
        self.operations = compute_v1.ZoneOperationsClient(**options)
        self.reservations = compute_v1.ReservationsClient(**options)
        self.here: dict[str, Any] = {"project": fleet.project, "zone": fleet.zone}
        self.zone = f"projects/{fleet.project}/zones/{fleet.zone}"
        self.http = httpx.Client(base_url=f"{fleet.endpoint}/compute/v1", trust_env=False, verify=False)
        """For what the library would not send, or would not show."""

    def close(self) -> None:
        for client in (self.instances, self.operations, self.reservations):
            client.transport.close()  # type: ignore[no-untyped-call]
        self.http.close()

    def get(self, vm: Vm) -> compute_v1.Instance:
        return self.instances.get(**self.here, instance=vm.name, retry=None)

    def report(self, vm: Vm, timeout: float = 20, **fields: Any) -> compute_v1.Operation:
        body = {"disruption_schedule": "IMMEDIATE", "fault_reasons": [{"behavior": "PERFORMANCE"}]}
        request = self._request(vm, instances_report_host_as_faulty_request_resource=body, **fields)
        return self.instances.report_host_as_faulty_unary(request=request, timeout=timeout)

    def start(self, vm: Vm) -> compute_v1.Operation:
        return self.done(self.instances.start_unary(request=self._request(vm)))

    def stop(self, vm: Vm) -> compute_v1.Operation:
        return self.done(self.instances.stop_unary(request=self._request(vm, discard_local_ssd=True)))

    def reset(self, vm: Vm) -> compute_v1.Operation:
        return self.done(self.instances.reset_unary(request=self._request(vm)))

    def perform_maintenance(self, vm: Vm) -> compute_v1.Operation:
        return self.instances.perform_maintenance_unary(request=self._request(vm))

    def look(self, operation: compute_v1.Operation) -> compute_v1.Operation:
        return self.operations.get(**self.here, operation=operation.name)

    def running(self, operation: compute_v1.Operation) -> compute_v1.Operation:
        eventually(lambda: self.look(operation).status == compute_v1.Operation.Status.RUNNING)
        return operation

    def done(self, operation: compute_v1.Operation) -> compute_v1.Operation:
        eventually(lambda: "end_time" in self.operations.wait(**self.here, operation=operation.name))
        return self.look(operation)

    def listed(self, **fields: Any) -> list[compute_v1.Operation]:
        return list(self.operations.list(request=self.here | fields))

    def _request(self, vm: Vm, **fields: Any) -> dict[str, Any]:
        return self.here | {"instance": vm.id} | fields
