"""Runs Slurm's own commands and names their failures. slurmrestd is optional at a site; these are always there."""

import asyncio
import os
import re
from contextlib import suppress
from dataclasses import dataclass

from fleetmend.activities.errors import Denied, Permanent, Transient
from fleetmend.config.slurm import SlurmSettings

# Nothing else is passed on: SQUEUE_USERS, SCANCEL_PARTITION, SLURM_CLUSTERS and their like filter or redirect.
INHERITED = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")

FORBIDDEN = re.compile(
    r"invalid user id|permission denied|authentication (error|credential)|munge (en|de)code failed|^sudo: (?!unable)",
    re.IGNORECASE | re.MULTILINE,
)
UNREACHABLE = re.compile(
    r"unable to contact|timed out|zero bytes were|connection (refused|reset|failure)|communication \w+ failure"
    r"|message (send|receive) failure|missing socket|standby mode|temporarily unavailable|try again",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SlurmReply:
    program: str
    ok: bool
    output: str
    errors: str

    @property
    def complaint(self) -> str:
        return " ".join((self.errors or self.output).split())[-300:] or "no message"

    def require(self) -> str:
        if not self.ok:
            raise Permanent(
                "scheduler_error",
                f"Slurm's {self.program} failed: {self.complaint}.",
                fix="Check the pool's `slurm` settings, and slurmctld's log.",
            )
        return self.output


class SlurmClient:
    def __init__(self, settings: SlurmSettings, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout

    async def run(self, program: str, *arguments: str) -> SlurmReply:
        """Raises if the controller was not reached or forbade it. Other failures are the caller's to judge."""
        process = await self._start(*self._settings.prefix, program, *arguments)
        try:
            async with asyncio.timeout(self._timeout):
                output, errors = await process.communicate()
        except TimeoutError:
            raise _unreachable(f"{program} gave no answer within {self._timeout:g} s") from None
        finally:
            await _end(process)
        reply = SlurmReply(
            program, process.returncode == 0, output.decode(errors="replace"), errors.decode(errors="replace")
        )
        # scancel can exit with 0 after a refusal.
        if not reply.ok or program == "scancel":
            _raise_if_not_served(reply)
        return reply

    async def _start(self, *command: str) -> asyncio.subprocess.Process:
        environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
        environment |= {"LC_ALL": "C", "TZ": "UTC"}
        if conf := self._settings.conf:
            # Slurm would wait a minute for a missing file, which would look like a controller that is down.
            if not self._settings.prefix and not os.access(conf, os.R_OK):
                raise Permanent(
                    "scheduler_misconfigured", f"{conf} cannot be read.", fix="Correct the pool's `slurm.conf` key."
                )
            environment["SLURM_CONF"] = str(conf)
        try:
            return await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env=environment,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise Permanent(
                "scheduler_client_missing",
                f"The worker cannot run {command[0]}: {error.strerror}.",
                fix="Install Slurm's client commands on the worker's PATH, and check the pool's `slurm.prefix`.",
            ) from None
        except OSError as error:
            raise _unreachable(f"{command[0]} did not start: {error.strerror}") from None


async def _end(process: asyncio.subprocess.Process) -> None:
    # SIGTERM first, because a prefix like sudo passes that on and cannot pass on SIGKILL.
    for stop in (process.terminate, process.kill):
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError, TimeoutError):
                stop()
                await asyncio.wait_for(process.communicate(), 1)


def _raise_if_not_served(reply: SlurmReply) -> None:
    if FORBIDDEN.search(reply.errors):
        raise Denied(
            "scheduler_forbidden",
            f"Slurm refused the worker's {reply.program}: {reply.complaint}.",
            fix="Run the worker as a Slurm administrator or set `slurm.prefix`, and check its munge daemon and key.",
        )
    if UNREACHABLE.search(reply.errors):
        raise _unreachable(reply.complaint)


def _unreachable(why: str) -> Transient:
    return Transient(
        "scheduler_unreachable",
        f"The Slurm controller cannot be reached: {why}.",
        fix="Check that `scontrol ping` answers on the worker's machine.",
    )


def unreadable(what: str) -> Permanent:
    return Permanent(
        "scheduler_unreadable",
        f"Slurm's answer cannot be understood: {what[:200]}.",
        fix="Check that the worker has Slurm 22.05 or later, and that `slurm.prefix` prints nothing of its own.",
    )
