"""Compute Engine's methods: from a request that the contract admits to its effect and its reply."""

import re
import time
from collections.abc import Collection, Mapping
from datetime import timedelta

from fleetmend.simulator.gce import maintenance, power, wire
from fleetmend.simulator.gce.contract import INSTANCE_FIELDS, OPERATION_FIELDS, REPORT_SUB_BLOCK, Method
from fleetmend.simulator.gce.errors import PROJECT_NUMBER, ApiError, Json, invalid, not_found, not_ready
from fleetmend.simulator.gce.paging import page
from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.gce.world import CALLER, Operation, World

ZONE = "[a-z]+-[a-z]+[0-9]+-[a-z0-9]+"
LONGEST_WAIT = timedelta(minutes=2)


class Call:
    def __init__(self, world: World, method: Method, names: Mapping[str, str], query: Mapping[str, str]):
        self.world, self.method, self.names, self.query = world, method, names, query
        self.zone = names.get("zone", "")
        self.resource = method.path.format(**names)

    def answer(self) -> Json:
        self._check_place()
        if self.method.name == "operations.wait":
            return self._wait()
        reads = {
            "instances.get": lambda: wire.instance(self._vm()),
            "instances.list": self._list_instances,
            "instances.aggregatedList": self._aggregate_instances,
            "instances.getGuestAttributes": self._guest_attributes,
            "operations.get": lambda: wire.operation(self._operation()),
            "operations.list": self._list_operations,
            "reservations.get": self._reservation,
            "reservationSubBlocks.get": self._get_sub_block,
        }
        with self.world.lock:
            if self.method.name == REPORT_SUB_BLOCK:
                return wire.operation(self._repeated() or self._report_sub_block())
            if self.method.writes:
                return wire.operation(self._repeated() or self._write(self._vm()))
            return reads[self.method.name]()

    def test_permissions(self, asked: list[str], withheld: Collection[str]) -> Json:
        self._check_place()
        with self.world.lock:
            self._vm("resource")
        return wire.present({"permissions": [permission for permission in asked if permission not in withheld]})

    def _check_place(self) -> None:
        if self.names["project"] not in (self.world.project, PROJECT_NUMBER):
            raise not_found(f"projects/{self.names['project']}")
        if self.zone and not re.fullmatch(ZONE, self.zone):
            raise invalid("zone", self.zone, "Unknown zone.")

    def _missing(self, collection: str, name: str) -> Exception:
        return not_found(f"projects/{self.names['project']}/zones/{self.zone}/{collection}/{name}")

    def _vm(self, parameter: str = "instance") -> Vm:
        for vm in self.world.existing_vms(self.zone):
            if self.names[parameter] in (vm.name, vm.id):
                return vm
        raise self._missing("instances", self.names[parameter])

    def _operation(self) -> Operation:
        for operation in self.world.remembered_operations(self.zone):
            if self.names["operation"] in (operation.name, operation.id):
                return operation
        raise self._missing("operations", self.names["operation"])

    def _guest_attributes(self) -> Json:
        vm, path = self._vm(), self.query.get("queryPath", "")
        if not vm.host_keys or path not in ("", "hostkeys/"):
            raise ApiError(404, "notFound", f"The resource '{path}' of type 'Guest Attribute' was not found.")
        items = [{"namespace": "hostkeys", "key": kind, "value": key} for kind, key in vm.host_keys.items()]
        return {"kind": "compute#guestAttributes", "queryPath": path, "queryValue": {"items": items}}

    def _wait(self) -> Json:
        timeline = self.world.timeline
        remaining = timeline.after(LONGEST_WAIT)
        with self.world.lock:
            operation = self._operation()
        while operation.status != "DONE" and remaining() > 0:
            if timeline.closed.wait(min(remaining(), 0.02)):
                break
        with self.world.lock:
            return wire.operation(operation)

    def _reservation(self) -> Json:
        for mode in wire.RESERVATION_NAMES:
            members = [vm for vm in self.world.vms.values() if (vm.zone, vm.reservation) == (self.zone, mode)]
            reply = wire.reservation(mode, members) if members else {}
            if self.names["reservation"] in (reply.get("name"), reply.get("id")):
                return reply
        raise self._missing("reservations", self.names["reservation"])

    def _sub_block(self) -> list[Vm]:
        within = self.resource.removesuffix("/reportFaulty").split("/", 2)[2]
        if members := [vm for vm in self.world.existing_vms(self.zone) if wire.sub_block_of(vm).endswith(within)]:
            return members
        raise self._missing("reservationSubBlocks", self.names["reservationSubBlock"])

    def _get_sub_block(self) -> Json:
        return wire.sub_block(self._sub_block(), self.world.settings.other_projects_vms)

    def _report_sub_block(self) -> Operation:
        members = self._sub_block()
        operation = self.world.begin(members[0], "reportFaulty", CALLER, self.query.get("requestId"))
        operation.target_path = wire.sub_block_of(members[0])
        operation.target_id = wire.id_of(operation.target_path)
        maintenance.report_together(self.world, members, operation)
        return operation

    def _list(self, kind: str, items: list[Json], fields: frozenset[str]) -> Json:
        items, token = page(items, self.query, fields, self.world.settings.page_size)
        links = {"id": self.resource, "selfLink": f"{wire.LINKS}/{self.resource}"}
        return wire.present({"kind": f"compute#{kind}", **links, "items": items, "nextPageToken": token})

    def _list_instances(self) -> Json:
        instances = [wire.instance(vm) for vm in self.world.existing_vms(self.zone)]
        return self._list("instanceList", instances, INSTANCE_FIELDS)

    def _aggregate_instances(self) -> Json:
        instances = [wire.instance(vm) for vm in self.world.existing_vms()]
        reply = self._list("instanceAggregatedList", instances, INSTANCE_FIELDS)
        found, scopes = reply.pop("items", []), {}
        for scope in sorted({f"zones/{vm.zone}" for vm in self.world.vms.values()}):
            here = [instance for instance in found if instance["zone"].endswith(f"/{scope}")]
            warning = {
                "code": "NO_RESULTS_ON_PAGE",
                "message": f"There are no results for scope '{scope}' on this page.",
                "data": [{"key": "scope", "value": scope}],
            }
            scopes[scope] = {"instances": here} if here else {"warning": warning}
        return wire.present(reply | {"items": scopes})

    def _list_operations(self) -> Json:
        lag = self.world.settings.operation_list_lag
        listed = [
            wire.operation(operation)
            for operation in self.world.remembered_operations(self.zone)
            if not lag or operation.inserted + lag <= time.time()
        ]
        return self._list("operationList", listed, OPERATION_FIELDS)

    def _repeated(self) -> Operation | None:
        request_id = self.query.get("requestId")
        if request_id is None or self.world.settings.ignore_request_id:
            return None
        for operation in self.world.remembered_operations(self.zone):
            same_call = (operation.request_id, operation.type) == (request_id, self.method.name.rpartition(".")[2])
            targets = (operation.target_id, operation.target_path.rpartition("/")[2])
            if same_call and self.names.get("instance", self.names.get("reservationSubBlock")) in targets:
                return operation
        return None

    def _write(self, vm: Vm) -> Operation:
        world, action, request_id = self.world, self.method.name, self.query.get("requestId")
        if action == "reportHostAsFaulty":
            return maintenance.report(world, vm, CALLER, request_id)
        if action == "performMaintenance":
            return maintenance.perform(world, vm, CALLER, request_id)
        self._check_power_call(vm)
        operation = world.begin(vm, action, CALLER, request_id)
        if action == "stop":
            power.stop(world, vm, operation)
        else:
            world.timeline.begin(vm, (power.start if action == "start" else power.reset)(world, vm, operation))
        return operation

    def _check_power_call(self, vm: Vm) -> None:
        action, discard = self.method.name, self.query.get("discardLocalSsd", "")
        if action == "stop" and vm.local_ssds and discard != "true":
            raise invalid("discardLocalSsd", discard, "It must be true to stop a VM that has Local SSD.")
        if action == "reset" and vm.status != "RUNNING":
            raise not_ready(vm.path)
        busy = vm.status in ("STOPPING", "SUSPENDING", "SUSPENDED")
        if action == "start" and (busy or (vm.status == "REPAIRING" and not power.lacks_host(vm))):
            raise not_ready(vm.path)
