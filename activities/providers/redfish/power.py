"""Restarting a host once, and never leaving it off."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime, timedelta

from fleetmend.activities.errors import AdapterError, NotYet, Permanent, Transient
from fleetmend.activities.heartbeats import note, noted
from fleetmend.activities.providers.redfish.bmc import Bmc
from fleetmend.contracts.machines import Action, Operation
from fleetmend.diagnosis.redfish import FORCE_OFF, ON, RedfishSystem, first_call

_OFF_FOR = timedelta(seconds=15)
"""For its power supplies to run down."""
_MAY_STILL_GO_OFF = timedelta(minutes=5)


class Power:
    def __init__(self, name: str, bmc: Bmc, request: timedelta, speedup: float) -> None:
        self._name, self._bmc, self._request = name, bmc, request
        self._off_for = (_OFF_FOR / speedup).total_seconds()
        self._may_still_go_off = max(_MAY_STILL_GO_OFF / speedup, 2.25 * request)

    async def choose(self, system: RedfishSystem, action: Action) -> str:
        if system.reset_url and (call := first_call(system, await self._bmc.reset_types(system), action)):
            return call
        verb = "restart" if action is Action.RESET else "power-cycle"
        message = f"The BMC at {system.url} offers no way to {verb} {self._name}."
        raise Permanent("reset_not_offered", message, fix="Check that this is the host's system, or do it by hand.")

    async def restart(self, system_id: str, action: Action, not_after: datetime) -> bool:
        """False if the host may be off, or about to be, and has not been seen to come on."""
        system = await self._system(system_id)
        await self._reset(system, call := await self.choose(system, action), not_after)
        if call != FORCE_OFF:
            return True
        # In a task of its own, which a run that is terminated or a worker that is stopped does not cut short.
        turning_on = asyncio.create_task(self._on_once_it_is_off(system_id))
        try:
            return await asyncio.shield(turning_on)
        except asyncio.CancelledError:
            await turning_on
            raise

    async def _on_once_it_is_off(self, system_id: str) -> bool:
        with contextlib.suppress(AdapterError, TimeoutError):
            system = await self._when_it_is("Off", system_id)
            await asyncio.sleep(self._off_for)
            await self._reset(system, ON)
            await self._when_it_is(ON, system_id)  # a BMC can accept that, and then fail at it
            return True
        return False

    async def _when_it_is(self, power: str, system_id: str) -> RedfishSystem:
        async with asyncio.timeout(3 * self._request.total_seconds()):
            while (system := await self._system(system_id)).power != power:
                await asyncio.sleep(max(self._off_for / 10, 0.1))
        return system

    async def see_that_it_is_on(self, system_id: str, operation: Operation) -> None:
        """One look, after a send that was cut short. On is safe to repeat."""
        system = await self._system(system_id)
        if await self.choose(system, Action(operation.type)) != FORCE_OFF:
            return  # the BMC does it all, or has done nothing
        if system.power == "Off":
            note(off_since := noted() or time.time())
            if time.time() - off_since >= self._off_for:
                try:
                    await self._reset(system, ON)
                except Permanent as error:
                    raise Transient(error.reason, f"{self._name} is off. {error.message}", fix=error.fix) from None
            raise NotYet("its power is Off, and is being turned on")
        may_go_off = operation.inserted_at and datetime.now(UTC) < operation.inserted_at + self._may_still_go_off
        if system.power != ON or (may_go_off and not noted()):
            raise NotYet(f"its power is {system.power}; if it goes off, it is turned on")

    async def _system(self, system_id: str) -> RedfishSystem:
        if (system := await self._bmc.system()).id != system_id:
            message = f"The BMC at {system.url} now shows another machine than it did for {self._name}."
            raise Permanent("wrong_bmc", message, fix="Check which host has that address, and that both are on.")
        return system

    async def _reset(self, system: RedfishSystem, reset_type: str, not_after: datetime | None = None) -> None:
        assert system.reset_url is not None
        await self._bmc.transport.reset(system.reset_url, reset_type, not_after)
