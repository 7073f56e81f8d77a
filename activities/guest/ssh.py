"""A guest that is reached over SSH. Each call is one connection, which carries the agent and one request."""

import asyncio
import importlib
import re
import shlex
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

from fleetmend.activities.errors import Permanent
from fleetmend.activities.guest import wire
from fleetmend.activities.guest.agent.sudo import AS_ROOT
from fleetmend.activities.guest.base import AgentGuest, order_for, request_for
from fleetmend.activities.guest.host_keys import PublishedKeys
from fleetmend.config.ssh import PLACEHOLDERS, SshSettings
from fleetmend.contracts.backups import BackupSpec, CheckResult, Progress, Survey
from fleetmend.contracts.probes import Nameplate

# No exit status, or sshd's own: the VM is going down, or is not yet letting users in.
_INTERRUPTED = (None, 254, 255)


class SshGuest(AgentGuest):
    def __init__(
        self, settings: SshSettings, names: Mapping[str, str], timeout: float, published: PublishedKeys | None = None
    ) -> None:
        self._published = published
        self._settings = settings
        self._names = names
        self._timeout = timeout

    async def validate(self, command: str, check_id: str, timeout: float) -> CheckResult | Progress:
        reply = await self._ask({"operation": "validate", "command": command, "check_id": check_id, "timeout": timeout})
        return reply if isinstance(reply, Progress) else CheckResult(**reply)

    async def nameplate(self) -> Nameplate:
        return Nameplate.model_validate(await self._ask(order_for("nameplate", "")))

    async def stop(self, spec: BackupSpec) -> None:
        await self._ask(request_for("stop", spec))

    async def examine(self, spec: BackupSpec | None) -> Survey | None:
        """A survey that writes nothing and ends within the call. With no `spec`, it only runs the agent."""
        request = {"operation": "examine", "spec": spec and spec.model_dump()}
        reply = await self._ask(request | {"write": False, "seconds": self._timeout / 4})
        return Survey.model_validate(reply) if spec else None

    async def _ask(self, request: dict[str, Any]) -> dict[str, Any] | Progress:
        # The site's check runs as the login, unless the config says otherwise.
        if self._settings.sudo is not None or request["operation"] == "validate":
            return await self._with_a_known_key(request, sudo=bool(self._settings.sudo))
        reply = await self._with_a_known_key(request | {"may_sudo": True}, sudo=False)
        needs_root = isinstance(reply, dict) and AS_ROOT in reply
        return await self._with_a_known_key(request, sudo=True) if needs_root else reply

    async def _with_a_known_key(self, request: dict[str, Any], *, sudo: bool) -> dict[str, Any] | Progress:
        published = self._published
        try:
            return await self._call(request, sudo=sudo)
        except Permanent as error:
            if error.reason != "ssh_host_key_unknown" or published is None:
                raise
            if not await published.fetch():
                why = "" if published.keys else published.why_none
                raise Permanent(error.reason, f"{error.message} {why}".strip(), fix=error.fix) from None
        return await self._call(request, sudo=sudo)

    async def _call(self, request: dict[str, Any], *, sudo: bool) -> dict[str, Any] | Progress:
        # In a thread, because importing asyncssh would hold up every other activity for a moment.
        await asyncio.to_thread(_import_asyncssh)
        from fleetmend.activities.guest import connection, hops

        host = self._fill(self._settings.host)
        user = self._settings.user and self._fill(self._settings.user)
        command = shlex.join(("sudo", "-n", *wire.COMMAND) if sudo else wire.COMMAND)
        hop = hops.Hop.of(self._settings, host, user, self._published)
        parcel = wire.pack(request)
        limit = self._timeout + (request["order"]["seconds"] if request["operation"] == "probe" else 0)
        try:
            async with asyncio.timeout(limit):
                output = await connection.run(hop, command, parcel)
        except TimeoutError:
            raise connection.unreachable(host, f"no answer in {limit:g} s") from None
        if reply := wire.unpack(output.stdout):
            return Progress(**reply["progress"]) if "progress" in reply else dict(reply["result"])
        if output.status in _INTERRUPTED:
            raise connection.unreachable(host, output.complaint or "the session ended without a reply")
        raise self._did_not_run(host, output.status, output.complaint, sudo=sudo)

    def _fill(self, template: str) -> str:
        for name in PLACEHOLDERS:
            # A value may end up in a ProxyCommand, which a shell runs.
            if f"{{{name}}}" in template and not re.fullmatch(r"\w[\w.:-]*", self._names.get(name, "")):
                message = f"backup.ssh uses {{{name}}}, but this VM has no usable {name}."
                raise Permanent("ssh_config_invalid", message, fix="Use another placeholder in backup.ssh.")
        return template.format_map(self._names)

    def _did_not_run(self, host: str, status: int | None, complaint: str, *, sudo: bool) -> Permanent:
        cause = complaint or f"exit status {status}"
        if sudo and "sudo" in complaint and "python3: command not found" not in complaint:
            fix = "Let the SSH user run python3 through sudo without a password, or unset backup.ssh.sudo."
            return Permanent("sudo_refused", f"sudo failed on {host}: {cause}", fix=fix)
        if status == wire.NO_PYTHON or "python3: command not found" in complaint:
            fix = "Put Python 3.8 or later on the SSH user's PATH as python3."
            return Permanent("python_missing", f"{host} has no usable python3: {cause}", fix=fix)
        fix = "Check that the SSH user has a shell that can run python3."
        return Permanent("agent_failed", f"The agent did not run on {host}: {cause}", fix=fix)


@cache
def _import_asyncssh() -> None:
    # cryptography warns of asyncssh's type aliases, which is nothing that a user can mend.
    warnings.filterwarnings("ignore", "DSA is deprecated", module="asyncssh")
    importlib.import_module("asyncssh")
