"""A guest for these tests: a real shell behind SSH on loopback, whose PATH and rights can be set."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import asyncssh
import pytest

from fleetmend.activities.errors import AdapterError, Permanent
from fleetmend.activities.guest.ssh import SshGuest
from fleetmend.config.ssh import SshSettings
from fleetmend.contracts.backups import Backup, BackupSpec, Progress, Restored, SourceCheck, Survey

T = TypeVar("T")
NAMES = {
    "name": "gpu-1",
    "zone": "z",
    "project": "p",
    "id": "7",
    "internal_ip": "127.0.0.1",
    "external_ip": "",
}


class Machine(asyncssh.SSHServer):
    def __init__(self, root: Path) -> None:
        self.root = root
        self.ssd, self.nfs, self.home, self.bin = (root / name for name in ("ssd", "nfs", "home", "bin"))
        for folder in (self.ssd, self.nfs, self.home, self.bin):
            folder.mkdir()
        (self.bin / "python3").symlink_to(os.environ.get("GUEST_PYTHON", sys.executable))
        self.env = {"HOME": str(self.home), "PATH": str(self.bin), "LC_ALL": "C"}
        self.shell = ["/bin/sh", "-c"]
        self.location = self.nfs / "gpu-1" / "1"
        self.spec = BackupSpec(
            paths=(str(self.ssd),),
            location=str(self.location),
            destination=str(self.nfs),
            require_mount=False,
        )
        self.users: list[str] = []
        self.forwarded = 0
        self.lose_results = 0

    async def start(self) -> None:
        host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        self._server = await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=lambda: self,
            server_host_keys=[host_key],
            authorized_client_keys=asyncssh.import_authorized_keys(client_key.export_public_key().decode()),
            process_factory=self._run,
            encoding=None,
            gss_host=None,
        )
        self.port = self._server.get_port()
        self.host_key = host_key.export_public_key().decode()
        self.key_file, self.known_hosts = self.root / "key", self.root / "known_hosts"
        client_key.write_private_key(self.key_file)
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {self.host_key}")

    async def close(self) -> None:
        self._server.close()
        await self._server.wait_closed()

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        self.forwarded += 1
        return (dest_host, dest_port) == ("127.0.0.1", self.port)

    async def _run(self, session: asyncssh.SSHServerProcess[bytes]) -> None:
        self.users.append(session.get_extra_info("username"))
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *self.shell,
            str(session.command),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=self.env,
            cwd=self.home,
        )
        stdout, stderr = await process.communicate(await session.stdin.read())
        if self.lose_results and b'"progress"' not in stdout:
            self.lose_results -= 1
            session.get_extra_info("connection").abort()
            return
        session.stdout.write(stdout)
        session.stderr.write(stderr)
        session.exit(process.returncode or 0)

    def guest(self, timeout: float = 30, **changes: object) -> SshGuest:
        login = {"user": "ops", "key_file": self.key_file, "known_hosts": self.known_hosts}
        settings = SshSettings.model_validate({"host": "{internal_ip}", "port": self.port, **login, **changes})
        return SshGuest(settings, NAMES, timeout)

    def configure(self, **changes: Any) -> None:
        if "destination" in changes:
            changes = {"location": f"{changes['destination']}/gpu-1/1", **changes}
            changes["destination"] = str(changes["destination"])
        if "paths" in changes:
            changes["paths"] = tuple(map(str, changes["paths"]))
        self.spec = self.spec.model_copy(update=changes)

    async def survey(self) -> Survey:
        return await finished(lambda: self.guest().survey(self.spec, "1"))

    async def copy_early(self) -> None:
        await finished(lambda: self.guest().copy_early(self.spec))

    async def back_up(self) -> Backup:
        return await finished(lambda: self.guest().back_up(self.spec))

    async def check(self, backup: Backup, check_id: str = "1") -> SourceCheck:
        return await finished(lambda: self.guest().check_source(backup, check_id))

    async def restore(self, manifest_sha256: str | None = None) -> Restored:
        return await finished(lambda: self.guest().restore(self.spec, manifest_sha256))

    def write(self, name: str, data: bytes = b"weights") -> Path:
        path = self.ssd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def endless_file(self) -> Path:
        """Keeps a copy busy until it is removed, and takes no space."""
        path = self.write("endless", b"")
        os.truncate(path, 1 << 40)
        return path

    def pieces(self, pattern: str = "*") -> dict[str, int]:
        """The inode of each, which tells one that was kept from one that was written again."""
        return {path.name: path.stat().st_ino for path in sorted(self.location.glob(f"data/{pattern}"))}

    def untarred(self, pieces: str = "*") -> Path:
        """The backup as GNU tar unpacks it, by the manual's command."""
        folder = Path(tempfile.mkdtemp(dir=self.root))
        command = (
            f"cat '{self.location}'/data/{pieces} | tar -xip --numeric-owner --xattrs --xattrs-include='*' -C {folder}"
        )
        subprocess.run(["bash", "-eo", "pipefail", "-c", command], check=True)
        return folder / self.ssd.relative_to("/")

    def wipe(self) -> None:
        for path in self.ssd.iterdir():
            if path.is_dir() and not path.is_symlink():
                path.chmod(0o700)
                shutil.rmtree(path)
            else:
                path.unlink()

    def install(self, name: str, script: str) -> None:
        (self.bin / name).unlink(missing_ok=True)
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def drop_privileges(self) -> None:
        """Make permissions count, even where the tests run as root."""
        if os.geteuid() == 0:
            setpriv = shutil.which("setpriv") or unavailable("setpriv is not installed")
            self.shell = [setpriv, "--bounding-set=-all", "--inh-caps=-all", *self.shell]

    def job_ids(self) -> list[int]:
        jobs = [json.loads(path.read_text()) for path in self.home.glob(".local/state/fleetmend/*/job.json")]
        return [job["pid"] for job in jobs if "pid" in job and is_running(job["pid"])]

    async def kill_jobs(self) -> None:
        for pid in self.job_ids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        await until(lambda: not self.job_ids())
        # Its processes finish the piece in hand, and hold its lock until then.
        for lock in self.home.glob(".local/state/fleetmend/*/job.lock"):
            await asyncio.to_thread(subprocess.run, ["flock", str(lock), "true"], check=True)

    def journal(self) -> str:
        return "".join(path.read_text() for path in self.home.glob(".local/state/fleetmend/*/*.journal"))


def is_running(pid: int) -> bool:
    """A killed process keeps its locks until the last of its threads has gone."""
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
        return len(threads) > 1 or Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


async def finished(ask: Callable[[], Awaitable[T | Progress]]) -> T:
    async with asyncio.timeout(120):
        while True:
            reply = await ask()
            if not isinstance(reply, Progress):
                return reply
            await asyncio.sleep(0.3)


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(120):
        while True:
            if condition():
                return
            await asyncio.sleep(0.02)


async def fails(call: Awaitable[object], reason: str, kind: type[AdapterError] = Permanent) -> str:
    with pytest.raises(kind) as caught:
        await call
    assert caught.value.reason == reason, caught.value.message
    assert caught.value.fix
    assert len(caught.value.message.encode()) < 700
    return caught.value.message


def unavailable(why: str) -> NoReturn:
    if os.environ.get("CI"):
        pytest.fail(why)
    pytest.skip(why)
