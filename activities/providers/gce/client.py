"""The calls that we make to Compute Engine, through Google's library with its retries off.

Only `*_unary` methods are used: the others return an operation that polls Google's public endpoint whatever
ours is, and takes some failures for success.
"""

import asyncio
import re
import threading
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

from fleetmend.activities.errors import AdapterError, Permanent, ReplyToAnotherCall, Transient, require_in_time
from fleetmend.activities.policy import settings_of
from fleetmend.activities.providers.gce.digests import operation_from, vm_from, wire_reason, wire_sub_block_report
from fleetmend.activities.providers.gce.errors import translate
from fleetmend.activities.providers.gce.library import service
from fleetmend.activities.providers.gce.readings import SharedReading
from fleetmend.config.pools import Credentials, GceSettings
from fleetmend.config.settings import Config
from fleetmend.contracts.acts import SharedAct
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Action, Machine, Operation
from fleetmend.contracts.requests import FaultReason
from fleetmend.contracts.sub_blocks import SubBlock
from fleetmend.contracts.targets import VmName
from fleetmend.diagnosis.gce.repair_progress import in_order

T = TypeVar("T")

# Beyond this many calls for single VMs, a listing of the pool is the cheaper way.
_MOST_LOOKUPS = 200
NAMES_IN_A_FILTER = 25


class Compute:
    def __init__(self, settings: GceSettings, timeout: float) -> None:
        self.settings = settings
        self._options = {"retry": None, "timeout": timeout}
        self._connecting = threading.Lock()
        self._api: SimpleNamespace | None = None

    async def get_vm(self, project: str, zone: str, name_or_id: str) -> Vm | None:
        def get(api: Any) -> Vm:
            found = api.instances.get(project=project, zone=zone, instance=name_or_id, **self._options)
            _require_the_reply(name_or_id in (found.name, str(found.id)))
            return vm_from(found, project, zone)

        return await self._unless_absent(f"read VM {name_or_id}", get)

    async def refresh(self, vm: Vm) -> Vm | None:
        """Whatever has this VM's name now."""
        return await self.get_vm(vm.project, vm.zone, vm.name)

    async def find_vms(self, target: VmName) -> list[Vm]:
        """Every VM of the pool that the target could mean."""
        project = target.project or self._project
        if zones := [target.zone] if target.zone else self.settings.zones:
            return self._in_the_pool([await self.get_vm(project, zone, target.name) for zone in zones])
        return self._in_the_pool(await self.search_vms(project, target.name))

    async def look_up(self, names_or_ids: Collection[str]) -> list[Vm]:
        """The pool's VMs with these names or ids."""
        names, zones, reading = sorted(set(names_or_ids)), self.settings.zones, SharedReading()
        if len(names) * max(len(zones), 1) > _MOST_LOOKUPS:
            return [vm for vm in await self.list_vms() if vm.name in names_or_ids or vm.id in names_or_ids]
        if zones:
            gets = [partial(self.get_vm, self._project, zone, name) for name in names for zone in zones]
            return self._in_the_pool(await reading.each(gets))
        found: list[Vm] = []
        for start in range(0, len(names), NAMES_IN_A_FILTER):
            found += await self._search(reading, self._project, names[start : start + NAMES_IN_A_FILTER])
        return self._in_the_pool(found)

    async def list_vms(self) -> list[Vm]:
        if self.settings.project is None:
            raise Permanent(
                "no_pool", "With no pool configured, there is no project to list.", fix="Name a VM by its path."
            )

        reading, found = SharedReading(), list[Vm]()
        if not self.settings.zones:
            return self._in_the_pool(await self._search(reading, self._project))
        for zone in self.settings.zones:
            found += await self._list_zone(reading, self._project, zone)
        return self._in_the_pool(found)

    async def named_in(self, project: str, zone: str, names: Collection[str]) -> list[Vm]:
        return await self._list_zone(SharedReading(), project, zone, filter=_any_of("name", names))

    async def _list_zone(self, reading: SharedReading, project: str, zone: str, **more: str) -> list[Vm]:
        def one_page(api: Any, request: dict[str, str]) -> tuple[list[Vm], str]:
            page = _a_list(api.instances.list(request, **self._options))
            return [vm_from(vm, project, zone) for vm in page.items], page.next_page_token

        return await self._all_pages(
            reading, "list the pool's VMs", one_page, {"project": project, "zone": zone} | more
        )

    async def search_vms(self, project: str, name_or_id: str) -> list[Vm]:
        """The project's VMs with this name or id, in every zone."""
        return await self._search(SharedReading(), project, [name_or_id])

    async def _search(self, reading: SharedReading, project: str, names: Sequence[str] = ()) -> list[Vm]:
        what = f"VM {names[0]}" if len(names) == 1 else "the pool's VMs"

        def search(api: Any, request: dict[str, str]) -> tuple[list[Vm], str]:
            page = _a_list(api.instances.aggregated_list(request, **self._options))
            if page.unreachables:
                message = f"Google could not search {', '.join(page.unreachables)} for {what}."
                raise Transient("search_incomplete", message, fix="Name the VM by its full path.")
            zones = {scope.removeprefix("zones/"): listed.instances for scope, listed in page.items.items()}
            return [vm_from(vm, project, zone) for zone, vms in zones.items() for vm in vms], page.next_page_token

        wanted = " OR ".join(f"(id = {name})" if name.isdigit() else f'(name = "{name}")' for name in names)
        request = {"project": project} | ({"filter": wanted} if names else {})
        found = await self._all_pages(reading, f"search for {what}", search, request)
        return [vm for vm in found if not names or vm.name in names or vm.id in names]

    async def _all_pages(
        self,
        reading: SharedReading,
        doing: str,
        one_page: Callable[[Any, dict[str, str]], tuple[list[T], str]],
        request: dict[str, str],
    ) -> list[T]:
        """Not by the library's pager, which cannot go on after a page that failed."""

        async def next_page() -> tuple[list[T], str]:
            return await self._call(doing, lambda api: one_page(api, request))

        found: list[T] = []
        while True:
            items, token = await reading.call(next_page)
            found += items
            if not token:
                return found
            request = request | {"page_token": token}

    @property
    def _project(self) -> str:
        assert self.settings.project is not None  # only a pool with a project is given a bare name
        return self.settings.project

    def _in_the_pool(self, vms: Sequence[Vm | None]) -> list[Vm]:
        return [
            vm for vm in vms if vm and self.settings.may_hold(VmName(name=vm.name, project=vm.project, zone=vm.zone))
        ]

    async def reservation_mode(self, vm: Vm) -> str | None:
        """None if it cannot be read, as is usual for a reservation shared from another project."""
        if vm.reservation is None:
            return None
        owner = re.search(r"projects/([^/]+)", vm.reservation)
        name = vm.reservation.rpartition("reservations/")[2].partition("/")[0]

        def get(api: Any) -> str | None:
            project = owner[1] if owner else vm.project
            found = api.reservations.get(project=project, zone=vm.zone, reservation=name, **self._options)
            mode = str(found.advanced_deployment_control.reservation_operational_mode)
            return mode if mode and not mode.endswith("UNSPECIFIED") else None

        try:
            return await self._call(f"read reservation {name}", get)
        except Permanent:
            return None

    async def sub_block(self, vm: Vm, path: str) -> SubBlock:
        """`vm` gives the project and the zone in which to look for its other VMs."""

        def get(api: Any) -> Any:
            return api.sub_blocks.get(_naming(path), **self._options).resource

        found = await self._call(f"read the sub-block of {vm.name}", get)
        inside = [v for v in await self._list_zone(SharedReading(), vm.project, vm.zone) if v.sub_block == path]
        up = [each for each in inside if not each.stopped and each.status != "REPAIRING"]
        ours = [each for each in self._in_the_pool(up) if each.running]
        return SubBlock(
            path=path,
            id=str(found.id),
            running=tuple(ours),
            strangers=tuple(each.name for each in up if each not in ours),
            unseen=max(found.in_use_count - sum(not each.stopped for each in inside), 0),
            reports=await self.sub_block_reports(path, str(found.id)),
        )

    async def sub_block_reports(self, path: str, target_id: str, request_id: str = "") -> tuple[Operation, ...]:
        """Google does not say what such an operation targets, so ours is also looked for by its request id."""
        wanted = f'(targetId = "{target_id}")' + f' OR (clientOperationId = "{request_id}")' * bool(request_id)
        names = _naming(path)
        request = {"project": names["project"], "zone": names["zone"], "filter": wanted}
        found = in_order([op for _, op in await self._list_operations("list the sub-block's operations", request)])
        return tuple(op for op in found if op.type.endswith("reportFaulty") or op.request_id == request_id)

    async def report_sub_block(
        self, shared: SharedAct, reasons: Sequence[FaultReason], not_after: datetime
    ) -> Operation:
        def write(api: Any) -> Operation:
            require_in_time(not_after)
            report = wire_sub_block_report(shared.component, reasons)
            fields = {"request_id": shared.request_id, "reservation_sub_blocks_report_faulty_request_resource": report}
            return operation_from(api.sub_blocks.report_faulty_unary(_naming(shared.path) | fields, **self._options))

        return await self._call(f"report the sub-block {shared.name}", write, writes=True)

    async def operations(self, vm: Vm) -> tuple[Operation, ...]:
        return in_order((await self.operations_on(vm.project, vm.zone, [vm.id], vm.name))[vm.id])

    async def operations_on(
        self, project: str, zone: str, ids: Collection[str], of: str = "the VMs under repair"
    ) -> dict[str, list[Operation]]:
        request = {"project": project, "zone": zone, "filter": _any_of("targetId", ids)}
        found = await self._list_operations(f"list the operations of {of}", request)
        return {wanted: [op for target, op in found if target == wanted] for wanted in ids}

    async def _list_operations(self, doing: str, request: dict[str, str]) -> list[tuple[str, Operation]]:
        """Each after its target's id. In no order, since Google refuses orderBy together with a filter."""

        def one_page(api: Any, request: dict[str, str]) -> tuple[list[tuple[str, Operation]], str]:
            page = _a_list(api.operations.list(request, **self._options))
            return [(str(op.target_id), operation_from(op)) for op in page.items], page.next_page_token

        return await self._all_pages(SharedReading(), doing, one_page, request)

    async def get_operation(self, vm: Vm, name: str) -> Operation | None:
        def get(api: Any) -> Operation:
            found = api.operations.get(project=vm.project, zone=vm.zone, operation=name, **self._options)
            _require_the_reply(found.name == name)
            return operation_from(found)

        return await self._unless_absent(f"read operation {name}", get)

    async def host_keys(self, machine: Machine) -> tuple[str, ...]:
        """Those in its guest attributes, each as `TYPE BASE64`."""
        vm = Vm.of(machine)

        def get(api: Any) -> tuple[str, ...]:
            request = {"project": vm.project, "zone": vm.zone, "instance": vm.id, "query_path": "hostkeys/"}
            items = api.instances.get_guest_attributes(request, **self._options).query_value.items
            # The guest writes these, and they end up in a known_hosts.
            keys = (f"{item.key} {item.value.strip()}" for item in items if item.namespace == "hostkeys")
            return tuple(key for key in keys if re.fullmatch(r"[a-z][\w@.-]* [A-Za-z0-9+/]+=*", key))

        return await self._unless_absent(f"read the guest attributes of {vm.name}", get) or ()

    async def permissions_among(self, vm: Vm, wanted: Sequence[str]) -> set[str]:
        """Those that the caller has on this VM. Asking takes compute.instances.list."""

        def test(api: Any) -> set[str]:
            request = {"project": vm.project, "zone": vm.zone, "resource": vm.name}
            body = {"test_permissions_request_resource": {"permissions": list(wanted)}}
            return set(api.instances.test_iam_permissions(request | body, **self._options).permissions)

        return await self._call(f"test the permissions on {vm.name}", test)

    async def act(
        self, action: Action, vm: Vm, request_id: str, reasons: Sequence[FaultReason], not_after: datetime
    ) -> Operation:
        report = {"disruption_schedule": "IMMEDIATE", "fault_reasons": [wire_reason(r) for r in reasons]}
        calls: dict[Action, tuple[str, dict[str, Any]]] = {
            Action.REPORT: ("report_host_as_faulty", {"instances_report_host_as_faulty_request_resource": report}),
            Action.START_REPAIR: ("perform_maintenance", {}),
            Action.RESET: ("reset", {}),
            Action.STOP: ("stop", {"discard_local_ssd": True} if vm.local_ssds else {}),
        }
        method, fields = calls[action]
        return await self._write(method, vm, {"request_id": request_id, **fields}, not_after)

    async def start(self, vm: Vm, request_id: str) -> Operation:
        return await self._write("start", vm, {"request_id": request_id}, None)

    async def _write(self, method: str, vm: Vm, fields: dict[str, Any], not_after: datetime | None) -> Operation:
        def write(api: Any) -> Operation:
            # Checked here, in the thread: a call can wait long for one.
            if not_after is not None:
                require_in_time(not_after)
            # By id, so that the call cannot reach a new VM with the same name.
            request = {"project": vm.project, "zone": vm.zone, "instance": vm.id, **fields}
            begun = getattr(api.instances, f"{method}_unary")(request, **self._options)
            _require_the_reply(begun.kind == "compute#operation" and str(begun.target_id) in ("0", vm.id))
            return operation_from(begun)

        return await self._call(f"{method.replace('_', ' ')} ({vm.name})", write, writes=True)

    async def _unless_absent(self, doing: str, call: Callable[[Any], T]) -> T | None:
        try:
            return await self._call(doing, call)
        except Permanent as error:
            if error.reason == "not_found":
                return None
            raise

    async def _call(self, doing: str, call: Callable[[Any], T], *, writes: bool = False) -> T:
        def translated() -> T:
            try:
                return call(self._connect())
            except AdapterError:
                raise
            except Exception as error:
                translation = translate(error, doing, writes=writes)
                if translation.reason == "bad_credentials":
                    self.close()  # so that a new login is picked up
                # Without the cause, which would carry the raw reply into the history.
                raise translation from None

        return await asyncio.to_thread(translated)

    def _connect(self) -> SimpleNamespace:
        with self._connecting:
            if self._api is None:
                import google.auth
                from google.auth.credentials import AnonymousCredentials

                if self.settings.credentials is Credentials.ANONYMOUS:
                    credentials: Any = AnonymousCredentials()
                else:
                    credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
                # A second and 80 MB, so not before it is needed.
                options = {"credentials": credentials, "client_options": {"api_endpoint": self.settings.endpoint}}
                self._api = SimpleNamespace(
                    instances=service("instances").InstancesClient(**options),
                    operations=service("zone_operations").ZoneOperationsClient(**options),
                    reservations=service("reservations").ReservationsClient(**options),
                    sub_blocks=service("reservation_sub_blocks").ReservationSubBlocksClient(**options),
                )
            return self._api

    def close(self) -> None:
        api, self._api = self._api, None
        for client in vars(api or SimpleNamespace()).values():
            client.transport.close()


def _require_the_reply(fits: bool) -> None:
    """The library reads any JSON as whatever it expected, so an operation would pass for a VM, or for an empty list."""
    if not fits:
        raise ReplyToAnotherCall


def _a_list(page: Any) -> Any:
    _require_the_reply(page.kind.endswith("List"))
    return page


def _any_of(field: str, values: Collection[str]) -> str:
    return " OR ".join(f'({field} = "{value}")' for value in sorted(values))


def _naming(sub_block: str) -> dict[str, str]:
    _, project, _, zone, *parent, _, name = sub_block.split("/")
    return {"project": project, "zone": zone, "parent_name": "/".join(parent), "reservation_sub_block": name}


class ComputeClients:
    """One client per pool."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._clients: dict[str, Compute] = {}

    def __getitem__(self, pool: str) -> Compute:
        if pool not in self._clients:
            timeout = self._config.deadlines.request.total_seconds()
            self._clients[pool] = Compute(settings_of(self._config, pool).gce, timeout)
        return self._clients[pool]

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
