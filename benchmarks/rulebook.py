"""ansible-rulebook, set up to cordon a node as fast as we can make it. See docs/contributing/benchmarks.md."""

import contextlib
import json
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.peers import find_rulebook
from benchmarks.processes import running

_NODE = "payload.commonLabels.hostname"
_RUNS_PER_CORE = 2
_SETTINGS = {
    "ANSIBLE_INVENTORY_ENABLED": "ini",
    "ANSIBLE_VARS_ENABLED": "",
    "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
    "ANSIBLE_FORKS": "1",
    "JAVA_TOOL_OPTIONS": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",
}


@contextlib.asynccontextmanager
async def serving(folder: Path, kubeconfig: Path) -> AsyncIterator[str]:
    """Its webhook's URL. An alert to `/each` gets a playbook run of its own, and those to `/together` share one."""
    program = find_rulebook()
    (folder / "play").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    playbook, rulebook, inventory = folder / "play" / "cordon.yml", folder / "rules.yml", folder / "hosts.ini"
    playbook.write_text(yaml.safe_dump(_playbook(folder, kubeconfig)))
    rulebook.write_text(yaml.safe_dump(_rulebook(playbook, port)))
    inventory.write_text("localhost ansible_connection=local\n")
    at_once = _RUNS_PER_CORE * len(os.sched_getaffinity(0))
    command = [program, "-r", rulebook, "-i", inventory, "--skip-audit-events", "--max-concurrent-actions", at_once]
    places = {"PATH": f"{program.parent}:{os.environ['PATH']}", "ANSIBLE_HOME": str(folder / "home")}
    with running(command, folder / "ansible-rulebook.log", **_SETTINGS, **places) as process:
        await process.until(lambda: _listens(port), "ansible-rulebook to listen")
        yield f"http://127.0.0.1:{port}"


def _rulebook(playbook: Path, port: int) -> list[dict[str, Any]]:
    def rule(endpoint: str, nodes: str) -> dict[str, Any]:
        action = {"name": str(playbook), "copy_files": False, "extra_vars": {"nodes": nodes}}
        condition = f'event.meta.endpoint == "{endpoint}" and event.payload.status == "firing"'
        return {"name": endpoint, "condition": condition, "action": {"run_playbook": action}}

    all_nodes = f"{{{{ (events.values() if events is defined else [event]) | map(attribute='{_NODE}') | join(',') }}}}"
    throttle = {"once_after": "1 seconds", "group_by_attributes": [f"event.{_NODE}"]}
    return [
        {
            "name": "cordon",
            "hosts": "localhost",
            "execution_strategy": "parallel",
            "sources": [{"eda.builtin.webhook": {"host": "127.0.0.1", "port": port}}],
            "rules": [rule("each", f"{{{{ event.{_NODE} }}}}"), rule("together", all_nodes) | {"throttle": throttle}],
        }
    ]


def _playbook(folder: Path, kubeconfig: Path) -> list[dict[str, Any]]:
    """`raw` builds and starts no Python module, and curl skips kubectl's discovery and its read of the node."""
    found = json.loads(kubeconfig.read_text())
    cluster, token = found["clusters"][0]["cluster"], found["users"][0]["user"]["token"]
    options = [
        ("cacert", cluster["certificate-authority"]),
        ("header", f"Authorization: Bearer {token}"),
        ("header", "Content-Type: application/merge-patch+json"),
        ("request", "PATCH"),
        ("data", '{"spec": {"unschedulable": true}}'),
    ]
    (folder / "curlrc").write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in options))
    url = f"{cluster['server']}/api/v1/nodes/" + "{{ '{' + nodes + '}' }}"
    task = {"ansible.builtin.raw": f"curl -q -fsS -K '{folder / 'curlrc'}' '{url}' >/dev/null"}
    return [{"hosts": "localhost", "gather_facts": False, "tasks": [task]}]


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
