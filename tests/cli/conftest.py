import json
import os
import subprocess
import sys
import time

import pytest
import yaml

from tests.drill import config_keys


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s: {condition}"
        time.sleep(0.05)
    return found


class Command:
    def __init__(self, words, environment, folder, stdin):
        folder.mkdir()
        self._out, self._err = folder / "out", folder / "err"
        with self._out.open("w") as out, self._err.open("w") as err:
            command = [sys.executable, "-m", "fleetmend", *map(str, words)]
            self.process = subprocess.Popen(command, env=environment, cwd=folder, stdin=stdin, stdout=out, stderr=err)

    out = property(lambda self: self._out.read_text())
    err = property(lambda self: self._err.read_text())
    json = property(lambda self: json.loads(self.out))

    def says(self, text):
        wait_until(lambda: text in self.err + self.out or self.process.poll() is not None)
        assert text in self.err + self.out

    def wait(self):
        self.code = self.process.wait(150)
        assert "Traceback" not in self.err, self.err
        return self


class Shell:
    """Runs the real command in real processes, with a state directory of the test's own."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {
            "FLEETMEND_STATE_DIR": str(folder / "state"),
            "CLOUDSDK_CONFIG": str(folder / "gcloud"),
        }
        self.commands = []

    def configure(self, fleet, **keys):
        path = self.folder / "fleetmend.yaml"
        path.write_text(yaml.safe_dump(config_keys(fleet, **keys)))
        self.environment["FLEETMEND_CONFIG"] = str(path)

    def start(self, *words, stdin=subprocess.DEVNULL):
        self.commands.append(Command(words, self.environment, self.folder / f"command-{len(self.commands)}", stdin))
        return self.commands[-1]

    def run(self, *words):
        return self.start(*words).wait()


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    for command in shell.commands:
        command.process.kill()
        command.process.wait()
