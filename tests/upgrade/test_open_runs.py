"""One upgrade from the real release, with every runbook open in each of its long phases."""

import json
import re
import subprocess
import sys
import time
from collections import Counter
from datetime import UTC, datetime
from urllib.parse import quote

import httpx
import pytest

from fleetmend import Client
from fleetmend.client.records import read_record
from fleetmend.config.settings import Config
from fleetmend.workers.embedded.server import embedded_server
from fleetmend.workers.replay import replayer
from tests.cli.conftest import shell as shell
from tests.drill import REPORT, eventually
from tests.upgrade import runs
from tests.upgrade.release import ROOT, install, unpack
from tests.upgrade.site import LONGEST_TEST, PAUSED_POOLS, Site

BUSY = "temporal_unavailable|No worker is serving|may not have reached"
ANSWERED = "not waiting for an approval|has already ended|has just ended"
PAUSE = """
import sys
from fleetmend import BlockingClient
with BlockingClient() as client:
    for pool in sys.argv[1:]:
        client.pause("freeze", by="ops", pool=pool)
"""

pytestmark = [pytest.mark.slow, pytest.mark.timeout(LONGEST_TEST)]


class Served:
    """`fleetmend serve`, of whichever version the shell has. Both are spoken to as the release's docs say."""

    def __init__(self, shell, deadline):
        self._command, self._deadline = shell.start("serve"), deadline

    def __enter__(self):
        self._command.says("Gateway ready on")
        url = re.search(r"Gateway ready on (\S+)", self._command.err)[1]
        self._http = httpx.Client(base_url=url, timeout=60, trust_env=False)
        return self

    def __exit__(self, error, *_):
        self._http.close()
        self._command.process.terminate()
        assert error or self._command.process.wait(LONGEST_TEST) == 0, self._command.err[-3000:]

    def get(self, path, **how):
        """The gateway waits only a few seconds for Temporal, and then tells its caller to try again."""
        while (reply := self._http.get(path, **how)).status_code == 503:
            time.sleep(0.5)
        assert reply.is_success, reply.text
        return reply

    def post(self, path, body):
        while (reply := self._http.post(path, json=body)).status_code == 503:
            time.sleep(0.5)
        assert reply.is_success, reply.text
        return reply.json()

    def start(self, *started):
        for run in started:
            run.id = self.post("/v1/runs", run.request)["run_id"]

    def answer(self, status, verb, **more):
        path = f"/v1/runs/{quote(status['run_id'], safe='')}/{verb}"
        body, in_doubt = {"by": "ops", "gate": status["gate"]["id"], **more}, False
        while re.search(BUSY, (reply := self._http.post(path, json=body)).text):
            in_doubt = True
        assert reply.is_success or (in_doubt and re.search(ANSWERED, reply.text)), reply.text

    def statuses(self):
        return by_id(self.get("/v1/runs", params={"limit": 1000}).json()["runs"])

    def wait(self, awaited, is_there, react=lambda statuses: None):
        """Until each run is there, or has ended. Returns the statuses of all runs."""
        while True:
            react(statuses := self.statuses())
            for run in awaited:  # one that an alert starts has an id only then
                run.id = run.id or next((run_id for run_id in statuses if run_id.startswith(f"{run.name}.")), "")
            listed = {run.name: (run, statuses.get(run.id)) for run in awaited}
            behind = {name: s for name, (run, s) in listed.items() if not (s and (s["outcome"] or is_there(run, s)))}
            if not behind:
                return statuses
            assert self._command.process.poll() is None, self._command.err[-3000:]
            assert time.monotonic() < self._deadline, described(behind)
            time.sleep(1)


def by_id(statuses):
    """Each id's latest execution, which is listed first."""
    return {status["run_id"]: status for status in reversed(statuses)}


def ending(status):
    return status["outcome"], status["reason"], status["node_state"]


def described(statuses):
    return "\n".join(f"{name}: {s and (s['phase'], *ending(s), s['summary'])}" for name, s in statuses.items())


def bring_to_their_phases(release, started):
    answers = {run.id: run.answer for run in started if run.answer}

    def answer(statuses):
        for run_id in [run_id for run_id in answers if statuses.get(run_id, {}).get("gate")]:
            verb, more = answers.pop(run_id)
            release.answer(statuses[run_id], verb, **more)

    def is_there(run, status):
        return run.is_in(status["phase"]) and run.is_there()

    expect_standing(started, release.wait(started, is_there, answer))


def expect_standing(expected, statuses):
    wrong = {run.name: statuses[run.id] for run in expected if not run.is_in(statuses[run.id]["phase"])}
    assert not wrong, described(wrong)
    expect_endings([run for run in expected if run.phase == "done"], statuses)


def expect_endings(expected, statuses):
    wrong = {run.name: statuses[run.id] for run in expected if ending(statuses[run.id]) != run.ends}
    assert not wrong, described(wrong)


def alert(run):
    labels = {"alertname": "GpuXidError", "hostname": run.name, "xid": "48"}
    return {"status": "firing", "labels": labels, "startsAt": datetime.now(UTC).isoformat()}


def python(shell, program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.check_output(command, env=shell.environment, cwd=shell.folder, text=True)


def use(shell, python_path, source):
    shell.environment["PYTHONPATH"] = python_path
    where = "import importlib.util; print(importlib.util.find_spec('fleetmend').origin, end='')"
    assert python(shell, where) == str(source / "fleetmend/__init__.py")


def succeeds(command):
    assert command.wait().code == 0, command.out + command.err
    return command


class Upgrade:
    def __init__(self, site, shell):
        self.site, self.shell = site, shell
        self.repaired = runs.report(site, "gpu-ended-repaired")
        self.held = runs.kept_out(runs.report(site, "full-ended-held"))
        self.held_unfit = runs.kept_out(runs.xid48(site, "gpu-ended-held"))
        self.unfinished = [runs.start_refused(site, "gpu-ended-down"), runs.drain_refused(site, "gpu-ended-bare")]
        self.ended = [self.repaired, self.held, self.held_unfit, *self.unfinished]
        self.open = runs.left_open(site)
        self.over_budget = runs.queued(runs.xid48(site, "full-xid"))
        self.first_to_alert, self.second_to_alert = runs.neighbours(site)

    def open_runs_on(self, release):
        with release:
            python(self.shell, PAUSE, *PAUSED_POOLS)
            release.start(*self.ended, *self.open)
            bring_to_their_phases(release, [self.held, self.held_unfit])

            # These need a node that is held.
            late = [self.over_budget, runs.validating(runs.release_of(self.held_unfit), reboots=False)]
            release.start(*late)
            bring_to_their_phases(release, [*self.ended, *self.open, *late])

            # Last, because a correlation window is the one thing that passes by itself.
            first, second = self.first_to_alert, self.second_to_alert
            release.post("/v1/alerts/alertmanager", {"version": "4", "alerts": [alert(first), alert(second)]})
            bring_to_their_phases(release, [first])
            self.open += [*late, first]
            self.before = release.statuses()

    def look_before_starting_a_worker(self):
        check, status = self.shell.start("check-upgrade"), self.shell.start("status", "--json")
        succeeds(check)
        shown = succeeds(status).json
        statuses = by_id(shown["runs"])
        expect_standing([*self.ended, *self.open], statuses)
        assert not any(run_id.startswith(self.second_to_alert.name) for run_id in statuses)
        assert sorted(pause["pool"] for pause in shown["guard"]["pauses"]) == sorted(PAUSED_POOLS)

    def finish_on_ours(self, ours):
        board = ours.get("/", headers={"Accept": "text/html"}).text
        for run in self.ended:
            assert f"runs/{run.id}" in board
            assert run.ends[1] in ours.get(f"/runs/{run.id}", headers={"Accept": "text/html"}).text

        # An answer that names a question is refused if the run now asks another.
        asked = [status for status in self.before.values() if status["gate"]]
        assert {status["run_id"] for status in asked} == {r.id for r in self.open if r.phase == "awaiting_approval"}
        for status in asked:
            ours.answer(status, "approve")
        for run in (*self.open, *self.unfinished):
            run.go_on()

        waiting = [run for run in self.open if run.phase == "awaiting_budget"]
        expect_standing(waiting, ours.statuses())
        resume, release = self.shell.start("resume"), self.shell.start("release", self.held.name, "--json")
        retries = [self.shell.start("retry", run.id, "--json") for run in self.unfinished]

        answered = {(status["run_id"], status["gate"]["id"]) for status in asked}
        later = []

        def react(statuses):
            for status in statuses.values():
                if status["gate"] and (question := (status["run_id"], status["gate"]["id"])) not in answered:
                    answered.add(question)
                    later.append(status)
                    ours.answer(status, "approve")
            # A faulty NPU or node is mended once it has been taken out.
            for run in self.open:
                if run.name in self.site.ascend.nodes and statuses[run.id]["phase"] == "watching":
                    self.site.ascend[run.name].mend()

        finishing = [*self.open, self.second_to_alert]
        expect_endings(finishing, ours.wait(finishing, lambda *_: False, react))
        succeeds(resume)
        assert ending(succeeds(release).json) == runs.RELEASED
        assert [ending(succeeds(retry).json) for retry in retries] == [runs.MOVED] * len(retries)
        assert len(later) == sum(run.later_questions for run in self.open), later

    def check_the_machines(self):
        site, everything = self.site, [*self.ended, *self.open, self.second_to_alert]
        assert site.calls() == {name: calls for run in everything for name, calls in run.calls.items() if calls}
        evictions = Counter(e.name for e in site.cluster.writes() if e.subresource == "eviction" and e.code < 300)
        assert set(evictions.values()) == {1}
        for run in everything:
            if run.vm:
                assert (run.name, run.vm.status, run.vm.files()) == (run.name, "RUNNING", run.files)
            if run.node:
                marks = [key for key in (*run.node.labels, *run.node.annotations) if key.startswith("fleetmend")]
                assert (run.name, run.node.unschedulable, marks) == (run.name, False, [])
        assert site.ascend.isolated() == {}
        assert [host.id for host in site.nico.hosts if not host.allocatable] == []

    async def check_the_records(self, temporal):
        """Each has the lines of the release's runs, ended or left open, and then those of ours."""
        of_one_vm = [run for run in (*self.ended, *self.open) if run.vm and run.request["target"] == run.name]
        expected = {run.vm.path: [run.ends] for run in of_one_vm}
        for run in (self.held, self.held_unfit):
            expected[run.vm.path].append(runs.RELEASED)
        for run in self.unfinished:
            expected[run.vm.path].append(runs.MOVED)

        lines = {key: (await read_record(temporal, key)).newest_first[::-1] for key in expected}

        assert {key: [ending(dict(line.status)) for line in own] for key, own in lines.items()} == expected
        assert [sent.action for sent in lines[self.repaired.vm.path][0].sent] == [REPORT]


async def expect_an_idle_guard(client):
    async def is_idle():
        guard = await client.guard(fresh=True)
        return not (guard.holders or guard.unlisted or guard.pauses)

    await eventually(is_idle)


async def histories_that_do_not_replay(temporal, folder):
    """A worker that is restarted replays what both versions wrote. Each such history is saved in the folder."""
    failures = {}
    ours = temporal.list_workflows("WorkflowType NOT IN ('update-firmware', 'fleetmend-journal')").map_histories()
    async with replayer().workflow_replay_iterator(ours) as results:
        async for result in results:
            if result.replay_failure:
                (path := folder / f"{result.history.workflow_id}.json").write_text(result.history.to_json())
                failures[path] = str(result.replay_failure)
    return failures


async def test_runs_that_the_release_left_open_finish_on_this_version(cluster, shell, tmp_path):
    deadline = time.monotonic() + LONGEST_TEST - 30  # in time to name the runs that stand still
    release = unpack(tmp_path / "release")
    firmware, state = release / "examples/firmware", tmp_path / "state"
    with Site(tmp_path, cluster) as site:
        (config := tmp_path / "fleetmend.yaml").write_text(json.dumps(site.config()))
        shell.environment |= {"FLEETMEND_CONFIG": str(config), "FIRMWARE_URL": site.firmware_url, "NO_PROXY": "*"}

        use(shell, install(tmp_path / "old", release, firmware), release)
        starting = Served(shell, deadline)
        upgrade = Upgrade(site, shell)
        upgrade.open_runs_on(starting)

        use(shell, install(tmp_path / "new", ROOT, firmware), ROOT)
        async with embedded_server(state):
            client = await Client.connect(Config(state_dir=state))
            temporal = client.connection.temporal
            try:
                upgrade.look_before_starting_a_worker()
                with Served(shell, deadline) as ours:
                    upgrade.finish_on_ours(ours)
                    await expect_an_idle_guard(client)
                upgrade.check_the_machines()
                await upgrade.check_the_records(temporal)
            finally:
                assert await histories_that_do_not_replay(temporal, tmp_path) == {}
