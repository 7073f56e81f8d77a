"""From an alert to the node's return, on guests with OpenSSH and real mounts. Only Google is simulated."""

import pytest

from fleetmend.simulator import Repair
from tests.activities.guest.node import GKE, GKE_NODE, TOOLKIT, TWO_DISKS
from tests.drill import REPORT, ending
from tests.workflows.system.intake.conftest import alert

pytestmark = pytest.mark.slow

SECRET = (
    "echo key >secret; chown 5000:5000 secret; chmod 600 secret; setfacl -m u:6000:rw secret; setfattr -n user.a secret"
)
PATIENT = {"guest": "2d"}


def only_a_destination_and(login):
    return {"backup": {"destination": "/mnt/shared", "require_mount": True, "ssh": login}}


@pytest.mark.parametrize(
    ("layout", "folders"),
    [
        pytest.param(f"sudoer; {TWO_DISKS}", ["/mnt/localssd/a", "/mnt/disks/ssd1/b"], id="two disks"),
        pytest.param("sudoer; ssd 0 /mnt/scratch", ["/mnt/scratch/a"], id="elsewhere"),
        pytest.param(TOOLKIT, ["/mnt/localssd/docker/volumes/db", "/mnt/localssd/alice"], id="Cluster Toolkit"),
    ],
)
async def test_every_byte_comes_back(site, fleet, real_guest, layout, folders):
    guest = real_guest.boot(layout)
    guest.sh("".join(f"mkdir -p {at}; cd {at}; head -c 2M /dev/urandom >weights; {SECRET}\n" for at in folders))
    before = guest.listing(*folders)
    fleet.add_vm("gpu-1", local_ssds=guest.spec.local_ssds)
    fleet.on_request(REPORT, lambda: guest.boot())
    await site.serve(pool=only_a_destination_and(guest.login()), deadlines=PATIENT)

    await site.send(alert("gpu-1"))
    result = await site.result("gpu-1")

    assert ending(result) == ("repaired", "moved_to_new_host", "returned"), result.summary
    assert result.details["restore"]["files"] == 2 * len(folders)
    assert guest.listing(*folders) == before


@pytest.mark.parametrize("way", ["job", "ssh"])
async def test_gke_node_is_repaired_while_its_daemons_write(site, fleet, cluster, real_guest, way):
    guest = real_guest.boot(GKE_NODE)
    guest.sh(f"mkdir {GKE}/models; cd {GKE}/models; {SECRET}")
    before = guest.listing(f"{GKE}/models")
    node = cluster.add_node(vm=(vm := fleet.add_vm("gpu-1", local_ssds=1)), gke=fleet)
    node.add_pod("trainer-0")
    cluster.guest_environment["PATH"] = guest.programs()
    wipe = vm.guest.wipe_ssd
    vm.guest.wipe_ssd = lambda: (wipe(), guest.boot().programs())
    kubernetes = {"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}, "guest": way}
    await site.serve(pool=only_a_destination_and(guest.login()) | kubernetes, deadlines=PATIENT)

    await site.send(alert("gpu-1"))
    result = await site.result("gpu-1")

    assert ending(result) == ("repaired", "moved_to_new_host", "returned"), result.summary
    assert (result.details["backup"]["paths"], result.details["restore"]["files"]) == ([GKE], 1)
    assert (guest.listing(f"{GKE}/models"), "trainer-0" in node.pods(), node.unschedulable) == (before, False, False)


@pytest.mark.parametrize(
    ("traits", "published", "reason"),
    [
        ({"instance_group": "zonal"}, True, "moved_to_new_host"),
        ({"instance_group": "zonal"}, False, "ssh_host_key_unknown"),
        ({}, True, "ssh_host_key_unknown"),
    ],
    ids=["recreated", "no guest attributes", "a key that has no reason to change"],
)
async def test_new_host_key_is_taken_from_guest_attributes(drill, fleet, real_guest, traits, published, reason):
    guest = real_guest.boot("ssd 0 /mnt/localssd")
    guest.sh("echo weights >/mnt/localssd/a")
    vm = fleet.add_vm("gpu-1", local_ssds=1, repair=Repair(), **traits)

    def recreate():
        keys = guest.new_host_key()
        vm.host_keys = (keys if published else {}) | {"ssh-rsa": "AAAA\n@cert-authority * ssh-rsa AAAA"}
        guest.boot()

    fleet.on_request(REPORT, recreate)
    await drill.serve(pool=only_a_destination_and(guest.login("root")))

    result = await drill.run(vm)

    assert (result.reason, guest.path("/mnt/localssd/a").exists()) == (reason, reason == "moved_to_new_host")
    assert len(fleet.requests("instances.getGuestAttributes")) in ([1] if published else [1, 2, 3])


async def test_vm_that_no_known_hosts_lists_is_reached_by_its_published_key(drill, fleet, tmp_path):
    vm = fleet.add_vm("gpu-1", files={"a": "weights"}, metadata={"enable-guest-attributes": "TRUE"})
    (tmp_path / "known_hosts").touch()
    await drill.serve(pool={"backup": {"ssh": {"known_hosts": str(tmp_path / "known_hosts")}}})

    assert (await drill.run(vm)).details["restore"]["files"] == 1
