import ast
import asyncio
import json
import shlex
import shutil
import socket
import subprocess
import sys

import asyncssh
import pytest
from pydantic import ValidationError

from fleetmend.activities.errors import Transient
from fleetmend.activities.guest import wire
from fleetmend.activities.guest.ssh import SshGuest
from fleetmend.config.ssh import SshSettings
from tests.activities.guest.machine import NAMES, Machine, fails, unavailable

RELAY = """
import os, select, socket, sys
print("WARNING: a proxy may chatter", file=sys.stderr, flush=True)
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
other = {0: server.fileno(), server.fileno(): 1}
while data := os.read(ready := select.select(other, [], [])[0][0], 65536):
    os.write(other[ready], data)
"""


def through_config(vm: Machine, *lines: str) -> SshGuest:
    """Everything comes from ~/.ssh/config."""
    (vm.root / ".ssh").mkdir(exist_ok=True)
    common = ("Host *", "HostName 127.0.0.1", f"Port {vm.port}", "User me", "IdentityFile ~/key")
    known = "UserKnownHostsFile ~/absent ~/known_hosts"
    (vm.root / ".ssh/config").write_text("\n".join((*lines, *common, known)))
    return SshGuest(SshSettings(), NAMES, 30)


async def test_user_is_templated_and_home_is_expanded(vm: Machine) -> None:
    await vm.guest(user="{name}-{id}", key_file="~/key", known_hosts="~/known_hosts").stop(vm.spec)

    assert vm.users == ["gpu-1-7"]


@pytest.mark.parametrize("template", ["{nmae}", "{", "{}", "{name.upper}", "{name!r}"])
def test_bad_placeholder_is_refused_with_the_good_ones(template: str) -> None:
    with pytest.raises(ValidationError, match="internal_ip"):
        SshSettings(host=template)


async def test_proxy_command_and_host_key_alias_are_honoured(vm: Machine) -> None:
    (vm.root / "relay.py").write_text(RELAY)
    vm.known_hosts.write_text(f"compute.7 {vm.host_key}")
    proxy = f"ProxyCommand echo %n >~/proxied && {shlex.quote(sys.executable)} ~/relay.py %p"

    await through_config(vm, "Host gpu-*", proxy, "HostKeyAlias compute.7").stop(vm.spec)

    assert (vm.root / "proxied").read_text() == "gpu-1\n"
    assert vm.users == ["me"]


@pytest.mark.parametrize(
    "lines",
    [
        ["ProxyCommand=RELAY"],
        ["ProxyCommand = RELAY"],
        ["Host gpu-1", "ProxyCommand RELAY", "Host *", "ProxyJump nobody@127.0.0.1:1"],
        ["Match final", "ProxyCommand RELAY"],
        ["Match final", "ProxyCommand exit 1", "Host *", "ProxyCommand RELAY"],
        ["IdentityFile ~/absent", "IdentitiesOnly yes", "ProxyCommand RELAY"],
        ["UserKnownHostsFile %d/known_hosts", "ProxyCommand RELAY"],
    ],
)
async def test_ssh_config_means_what_it_means_to_openssh(vm: Machine, lines: list[str]) -> None:
    (vm.root / "relay.py").write_text(RELAY)
    relay = f"touch ~/proxied && {shlex.quote(sys.executable)} ~/relay.py %p"

    await through_config(vm, *(line.replace("RELAY", relay) for line in lines)).stop(vm.spec)

    assert ((vm.root / "proxied").exists(), vm.users) == (True, ["me"])


@pytest.mark.parametrize(
    "lines", [("ProxyJump none", "ProxyCommand exit 1"), ("ProxyCommand none", "ProxyJump 127.0.0.1:1")]
)
async def test_first_word_on_proxies_stands_also_if_it_is_none(vm: Machine, lines: tuple[str, ...]) -> None:
    await through_config(vm, *lines).stop(vm.spec)

    assert (vm.forwarded, vm.users) == (0, ["me"])


async def test_default_keys_are_not_offered_in_place_of_a_missing_only_identity(vm: Machine) -> None:
    guest = through_config(vm, "IdentitiesOnly yes")
    (vm.root / "key").rename(vm.root / ".ssh/id_ed25519")
    (vm.root / "key.pub").unlink(missing_ok=True)

    assert "no IdentityFile exists" in await fails(guest.stop(vm.spec), "ssh_config_invalid")


async def test_failing_proxy_is_quoted(vm: Machine) -> None:
    guest = through_config(vm, "ProxyCommand echo 4033: not authorized >&2; exit 1")
    assert "4033: not authorized" in await fails(guest.stop(vm.spec), "guest_unreachable", Transient)

    await fails(through_config(vm, "ProxyCommand ~/no-such-proxy").stop(vm.spec), "ssh_config_invalid")


async def test_proxy_jump_is_honoured_and_its_host_key_is_checked(vm: Machine) -> None:
    jump = ("Host gpu-1", "ProxyJump jumper@bastion")
    await through_config(vm, *jump).stop(vm.spec)
    assert vm.forwarded == 1

    unchecked = through_config(vm, *jump, "Host bastion", "UserKnownHostsFile none")
    await fails(unchecked.stop(vm.spec), "ssh_host_key_unknown")


@pytest.mark.parametrize("kind", ["ssh-ed25519", "ecdsa-sha2-nistp256"])
async def test_changed_host_key_is_refused(vm: Machine, kind: str) -> None:
    stranger = asyncssh.generate_private_key(kind).export_public_key().decode()
    vm.known_hosts.write_text(f"[127.0.0.1]:{vm.port} {stranger}")

    await fails(vm.back_up(), "ssh_host_key_unknown")
    assert not vm.users


@pytest.mark.parametrize("file", ["none", "/dev/null"])
async def test_ssh_config_cannot_switch_host_key_checking_off(vm: Machine, file: str) -> None:
    guest = through_config(vm, "StrictHostKeyChecking no", f"UserKnownHostsFile {file}")

    await fails(guest.stop(vm.spec), "ssh_host_key_unknown")


async def test_wrong_client_key_is_refused(vm: Machine) -> None:
    asyncssh.generate_private_key("ssh-ed25519").write_private_key(vm.key_file)

    await fails(vm.back_up(), "ssh_auth_failed")


async def test_key_may_come_from_an_agent(vm: Machine, monkeypatch: pytest.MonkeyPatch) -> None:
    program = shutil.which("ssh-agent") or unavailable("ssh-agent is not installed")
    monkeypatch.chdir(vm.root)  # A socket's whole path may be too long.
    monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
    process = await asyncio.create_subprocess_exec(program, "-D", "-a", "agent", stdout=subprocess.PIPE)
    try:
        assert process.stdout
        await process.stdout.readline()
        async with asyncssh.connect_agent("agent") as agent:
            await agent.add_keys([vm.key_file])
        await vm.guest(key_file=None).stop(vm.spec)
    finally:
        process.terminate()
        await process.communicate()


@pytest.mark.parametrize(
    "changes",
    [
        {"key_file": "~/absent"},
        {"key_file": "~/known_hosts"},
        {"known_hosts": "~/absent"},
        {"config_file": "~/absent"},
        {"host": "{external_ip}"},
    ],
)
async def test_unusable_settings_are_named(vm: Machine, changes: dict[str, str]) -> None:
    await fails(vm.guest(30, **changes).stop(vm.spec), "ssh_config_invalid")


async def test_closed_or_silent_port_is_transient(vm: Machine) -> None:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        await fails(vm.guest(port=port).stop(vm.spec), "guest_unreachable", Transient)
        listener.listen()
        assert "0.3 s" in await fails(vm.guest(0.3, port=port).stop(vm.spec), "guest_unreachable", Transient)


async def test_login_chatter_is_ignored(vm: Machine) -> None:
    vm.shell = ["/bin/sh", "-c", 'printf "Welcome {"; eval "$0"; echo Goodbye']

    await vm.back_up()


async def test_guest_without_python_is_named(vm: Machine) -> None:
    (vm.bin / "python3").unlink()

    await fails(vm.back_up(), "python_missing")


async def test_sudo_is_used_when_asked_for(vm: Machine) -> None:
    vm.install("sudo", 'echo "sudo: a password is required" >&2; exit 1')
    await fails(vm.guest(sudo=True).stop(vm.spec), "sudo_refused")

    vm.install("sudo", '[ "$1" = -n ] && shift && exec "$@"')
    await vm.guest(sudo=True).stop(vm.spec)


def test_agent_is_python_3_8_with_only_the_standard_library() -> None:
    modules = json.loads(wire.pack({}))["modules"]
    for source in modules.values():
        for node in ast.walk(ast.parse(source, feature_version=(3, 8))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", node.names[0].name)
                assert name in modules or name.partition(".")[0] in sys.stdlib_module_names


def test_asyncssh_is_not_imported_until_it_is_needed() -> None:
    code = "import sys, fleetmend.activities.guest.ssh; sys.exit('asyncssh' in sys.modules)"

    subprocess.run([sys.executable, "-c", code], check=True)
