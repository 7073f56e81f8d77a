"""Runs what `docker-compose config` gives as local processes, with only paths, service names and ports mapped.

It shows nothing about images, users, file modes or Docker's networks.
"""

import json
import os
import random
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from fleetmend.workers.embedded.binary import find_temporal
from tests.cli.conftest import wait_until
from tests.diagnosis.alerts.monitoring import program

ROOT = Path(__file__).parents[2]
# No two services use the same number, so a number alone says whose port it is.
PORTS = {
    "database": [5432],
    "temporal": [7233],
    "ui": [8233],
    "simulator": [8081, 2222, 9400],
    "worker": [8082],
    "gateway": [8080],
    "alertmanager": [9093],
    "prometheus": [9090],
}
HOST_VARIABLES = {"SQL_HOST": "SQL_PORT", "POSTGRES_SEEDS": "DB_PORT"}
# What each image runs, ahead of the service's command.
ENTRY_POINTS = {
    "busybox": [],
    "postgres": ["postgres-entrypoint"],
    "temporalio/admin-tools": [],
    "temporalio/server": [],
    "temporalio/ui": ["ui-server"],
    "prom/alertmanager": ["alertmanager"],
    "prom/prometheus": ["prometheus"],
}
SERVER_ENTRY_POINT = "/etc/temporal/entrypoint.sh"


def compose_services():
    command = [program("docker-compose"), "--file", "docker-compose.yml", "config", "--format", "json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")  # a warning counts
    return json.loads(done.stdout)["services"]


def image_entry_point():
    return json.loads(re.search(r"^ENTRYPOINT (.*)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)[1])


def free_ports():
    """Below the range that the kernel hands out, so that no other test is given one before it is bound."""
    for port in random.sample(range(20_000, 32_000), 1000):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


class LocalCompose(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.services, self._folder, self._processes = compose_services(), folder, {}
        self._ports = dict(zip((port for ports in PORTS.values() for port in ports), free_ports(), strict=False))
        self._bin = folder / "bin"
        self._install_programs()
        # PostgreSQL will not run as root, and nobody else can enter the test's folder.
        self._database = self.enter_context(tempfile.TemporaryDirectory(prefix="fleetmend-postgres-"))

    def up(self):
        """As `docker compose up --wait`."""
        with ThreadPoolExecutor(len(self.services)) as pool:
            started = {}

            def bring_up(name):
                for other in self.services[name].get("depends_on", {}):
                    wait_until(lambda other=other: started.get(other)).result()
                self._start(name)

            for name in self.services:
                started[name] = pool.submit(bring_up, name)
            for future in started.values():
                future.result()

    def run_job(self, name):
        assert self._spawn(name).wait(120) == 0, self.log(name)

    def exec(self, name, *command):
        return subprocess.run(**self._process(name, command), capture_output=True, text=True, timeout=90)

    def healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.exec(name, *command).returncode == 0

    def stop(self, name):
        self._processes[name].terminate()
        return self._processes[name].wait(30)

    def url(self, published):
        """From the host, through a published port."""
        ports = [port for service in self.services.values() for port in service.get("ports", [])]
        (target,) = [port["target"] for port in ports if port["published"] == str(published)]
        return f"http://127.0.0.1:{self._ports[target]}"

    def get(self, published, path, **options):
        return httpx.get(self.url(published) + path, trust_env=False, timeout=30, **options)

    def volume(self, name):
        return self._folder / "volumes" / name

    def log(self, name):
        return (self._folder / name / "log").read_text()

    def _start(self, name):
        if "healthcheck" not in self.services[name]:
            return self.run_job(name)
        process = self._spawn(name)

        def healthy():
            with suppress(subprocess.TimeoutExpired):  # a pause between checks, which its death cuts short
                raise AssertionError(f"{name} ended with {process.wait(1)}:\n{self.log(name)}")
            return self.healthy(name)

        return wait_until(healthy)

    def _spawn(self, name):
        service = self.services[name]
        assert service.get("entrypoint") is None
        (self._folder / name).mkdir(exist_ok=True)
        for mount in service.get("volumes", []):
            if mount["type"] == "bind":
                self._mounts(name)[mount["target"]].write_text(self._mapped(name, Path(mount["source"]).read_text()))
            else:
                self.volume(mount["source"]).mkdir(parents=True, exist_ok=True)
        entry_point = image_entry_point() if "build" in service else ENTRY_POINTS[service["image"].partition(":")[0]]
        command = [word.replace("$$", "$") for word in entry_point + (service.get("command") or [])]
        with (self._folder / name / "log").open("a") as log:
            process = subprocess.Popen(
                **self._process(name, command), stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        self._processes[name] = process
        self.callback(self._end, process)
        return process

    @staticmethod
    def _end(process):
        if process.poll() is None:
            # PostgreSQL leaves shared memory behind when it is killed.
            os.killpg(process.pid, signal.SIGINT)
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _process(self, name, command):
        variables = dict(self.services[name].get("environment", {}))
        for host, port in HOST_VARIABLES.items():
            if host in variables:
                variables[host] = self._host(variables[host], variables[port])
        environment = {
            "PATH": f"{self._bin}:{Path(sys.executable).parent}:{os.defpath}",
            "HOME": str(self._folder / name),
            "STAND_IN_DATA": self._database,
            "STAND_IN_PORT": str(self._ports[PORTS[name][0]]) if name in PORTS else "",
            "STAND_IN_UI_PORT": str(self._ports[8233]),
            **{key: value for key, value in os.environ.items() if key.startswith(("GCE_METADATA_", "TEMPORAL_DEBUG"))},
            **{key: self._mapped(name, value) for key, value in variables.items()},
        }
        return {"args": [self._mapped(name, word) for word in command], "env": environment, "cwd": self._folder / name}

    def _mounts(self, name):
        return {
            mount["target"]: self._folder / name / Path(mount["target"]).name
            if mount["type"] == "bind"
            else self.volume(mount["source"])
            for mount in self.services[name].get("volumes", [])
        }

    def _host(self, service, port):
        assert int(port) in PORTS[service], f"{service} has no port {port}"
        return "127.0.0.1"

    def _mapped(self, name, text):
        """A path that the service does not mount is left alone, and so is not found."""
        text = re.sub(rf"(?<![\w-])({'|'.join(self.services)})(?=:(\d+))", lambda m: self._host(*m.groups()), text)
        text = re.sub(r"\b\d{4}\b", lambda m: str(self._ports.get(int(m[0]), m[0])), text)
        text = text.replace("0.0.0.0", "127.0.0.1")
        paths = self._mounts(name) | {SERVER_ENTRY_POINT: self._bin / "server-entrypoint"}
        return re.sub(rf"(?<![\w/])({'|'.join(map(re.escape, paths))})(?![\w.-])", lambda m: str(paths[m[0]]), text)

    def _install_programs(self):
        stand_in = [sys.executable, str(Path(__file__).with_name("compose_stand_ins.py"))]
        programs = {
            "postgres-entrypoint": [*stand_in, "postgres"],
            "temporal-sql-tool": [*stand_in, "sql-tool"],
            "server-entrypoint": [*stand_in, "server"],
            "ui-server": [*stand_in, "ui"],
            "temporal": [str(find_temporal())],
            "alertmanager": [program("alertmanager", "prometheus-alertmanager")],
            **{name: [program(name)] for name in ("prometheus", "wget", "nc", "psql", "pg_isready")},
        }
        self._bin.mkdir()
        for name, command in programs.items():
            (self._bin / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (self._bin / name).chmod(0o755)
        # Debian keeps the server's programs off PATH.
        initdb = Path(program("initdb", *map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")))).resolve()
        entry_point = self._bin / "postgres-entrypoint"
        entry_point.write_text(entry_point.read_text().replace("exec ", f'PATH={initdb.parent}:"$PATH" exec '))
