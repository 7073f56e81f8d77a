"""Finding Local SSD, and putting it back, through OpenSSH on real mounts."""

import pytest

from fleetmend.activities.errors import Transient
from fleetmend.activities.guest.agent import exclusions
from tests.activities.guest.machine import fails, finished
from tests.activities.guest.node import GKE, GKE_NODE, TOOLKIT, TWO_DISKS

pytestmark = pytest.mark.slow

ONE_DISK = "ssd 0 /mnt/localssd"


async def gaps(node, **changes):
    node.configure(**changes)
    return {gap.reason: gap.message for gap in (await node.survey()).gaps}


async def test_every_disk_is_found_once_wherever_it_is_mounted_or_bound(real_guest):
    layout = "ssd 0 '/mnt/scr atch'; ssd 1 '/mnt/scr atch/inner'; ssd 2 /mnt/disks/ssd2; ssd 3; mkdir /mnt/a /mnt/b\n"
    node = real_guest.boot(f"{layout} mkdir /mnt/disks/ssd2/part; mount --bind /mnt/disks/ssd2/part /mnt/a")
    node.sh("cd /mnt; echo 1 >'scr atch/a'; echo 2 >'scr atch/inner/b'; echo 3 >a/c; echo 4 >'scr atch/lost+found/#4'")
    before = node.listing("'/mnt/scr atch'", "/mnt/disks/ssd2")

    found = await node.survey()
    backup = await node.back_up()
    node.boot()
    await node.restore()

    assert (found.paths, found.gaps) == (("/mnt/disks/ssd2", "/mnt/scr atch", "/mnt/scr atch/inner"), ())
    assert (found.files, found.bytes) == (backup.files, backup.bytes) == (4, 8)
    assert node.listing("'/mnt/scr atch'", "/mnt/disks/ssd2") == before
    assert node.path("/mnt/scr atch/lost+found/#4").read_text() == "4\n"


async def test_paths_that_leave_data_out_are_named_until_the_site_lets_it_go(real_guest):
    node = real_guest.boot(TWO_DISKS)
    node.sh("cd /mnt/localssd; mkdir kept tmp; echo >kept/a; mkdir /mnt/data; mount --bind kept /mnt/data")
    assert await gaps(node, paths=("/mnt/data",)) == {}
    node.sh("echo >/mnt/localssd/tmp/b; echo >/mnt/disks/ssd1/c")

    (message,) = (await gaps(node)).values()

    assert "such as /mnt/disks/ssd1/c, /mnt/localssd/tmp/b." in message
    assert [*await gaps(node, exclude=("*/tmp",))] == ["local_ssd_not_covered"]
    assert await gaps(node, exclude=("*/tmp", "/mnt/disks")) == {}


async def test_data_that_lands_outside_the_paths_after_the_backup_is_seen_by_the_last_check(real_guest):
    node = real_guest.boot(TWO_DISKS)
    node.configure(paths=("/mnt/localssd",))
    backup = await node.back_up()
    node.sh("echo >/mnt/disks/ssd1/late")

    check = await finished(lambda: node.guest().check_source(backup, "1"))

    assert (check.changed, [gap.reason for gap in check.gaps]) == (0, ["local_ssd_not_covered"])


async def test_disk_that_is_not_mounted_counts_unless_it_is_blank_or_may_go(real_guest):
    node, link = real_guest.boot(f"{ONE_DISK}; ssd 1"), "/dev/disk/by-id/google-local-nvme-ssd-1"
    assert await gaps(node) == {}
    assert "cannot be read" in (await node.survey("ops")).gaps[0].message
    device = node.sh(f"echo raw | dd of={link} bs=1M seek=9 conv=fsync status=none; realpath {link}").strip()

    assert f"{device} holds data and is not mounted" in (await gaps(node))["local_ssd_not_files"]
    assert await gaps(node, exclude=(link,)) == await gaps(node, exclude=(device,)) == {}


async def test_disk_of_which_only_a_directory_is_mounted_counts(real_guest):
    node = real_guest.boot(f"{ONE_DISK}; mkdir /mnt/localssd/part /mnt/part")
    node.sh("mount --bind /mnt/localssd/part /mnt/part; umount /mnt/localssd")

    assert "only partly mounted, at /mnt/part" in (await gaps(node))["local_ssd_not_files"]


async def test_fewer_disks_than_compute_lists_is_a_gap(real_guest):
    found = await gaps(real_guest.boot(ONE_DISK), local_ssds=2)

    assert found == {"local_ssd_not_found": "Compute Engine lists 2 Local SSDs, but the guest shows 1."}


async def test_toolkit_node_keeps_volumes_acls_and_owners_through_a_login_with_sudo(real_guest):
    node = real_guest.boot(TOOLKIT)
    theirs = "/mnt/localssd/docker/volumes/db /mnt/localssd/alice /mnt/localssd/4000/enroot/data/mine"
    node.sh(f"""mkdir -p {theirs}; cd /mnt/localssd; echo rows >docker/volumes/db/table; echo >4000/enroot/data/mine/f
        mkdir -p alice/docker/image alice/cache 4000/enroot/data/pyxis_7; echo >4000/enroot/data/pyxis_7/sh
        cd alice; echo >docker/image/logo; echo >cache/a; echo key >secret; chown -R 5000:5000 .; chmod 600 secret
        setfacl -m u:6000:rw secret; setfacl -d -m g:7000:rx .; setfattr -n user.origin -v run-7 secret
        setfattr -n trusted.mark -v 1 secret""")
    before = node.listing(theirs)

    found = await node.survey("ops")
    await node.back_up("ops")
    node.sh("rm -r /home/ops/.local /home/root/.local")  # as on a new boot disk
    engine = node.boot().path("/mnt/localssd/docker/engine-id").read_text()
    restored = await node.restore("ops")

    assert (found.files, found.warnings) == (5, ())
    assert found.left_out == (
        f"{exclusions.DOCKER} in /mnt/localssd/docker",
        f"{exclusions.GCSFUSE} in /mnt/localssd",
        f"{exclusions.ENROOT} in /mnt/localssd/4000/enroot",
    )
    assert node.listing(theirs) == before
    assert "user:6000:rw-\ngroup::---" in node.sh("getfacl /mnt/localssd/alice/secret")
    assert node.path("/mnt/localssd/docker/engine-id").read_text() == engine
    assert "Docker lists the volumes" in restored.notes[0]


async def test_gke_node_is_saved_while_its_daemons_write(real_guest):
    node = real_guest.boot(GKE_NODE)
    node.sh(
        f"cd {GKE}; mkdir models kubelet/fleetmend-empty-dirs; echo >models/a; echo >kubelet/fleetmend-empty-dirs/b"
    )

    backup = await node.back_up()
    check = await finished(lambda: node.guest().check_source(backup, "1"))
    await node.boot().restore()

    assert (backup.spec.paths, backup.files, check.changed, check.gaps) == ((GKE,), 2, 0, ())
    assert node.path(f"{GKE}/models/a").exists()


async def test_kubelet_directory_is_known_by_where_it_is_bound(real_guest):
    node = real_guest.boot(f"{ONE_DISK}; fresh /mnt/localssd/k/state /mnt/localssd/kubelet/notes")
    node.sh("mkdir /var/lib/kubelet; mount --bind /mnt/localssd/k /var/lib/kubelet")

    found = await node.survey()

    assert (found.files, found.left_out) == (1, (f"{exclusions.KUBELET} in /mnt/localssd/k",))


async def test_users_own_engine_id_does_not_make_a_directory_dockers(real_guest):
    node = real_guest.boot(ONE_DISK)
    node.sh("mkdir -p /mnt/localssd/proj; cd /mnt/localssd/proj; mkdir image network tmp plugins")
    node.sh("cd /mnt/localssd/proj; touch engine-id image/a network/b tmp/c plugins/d")

    found = await node.survey()

    assert (found.files, found.left_out) == (5, ())


async def test_login_that_cannot_read_a_file_is_named_unless_it_may_use_sudo(real_guest):
    node = real_guest.boot(ONE_DISK)
    node.sh("mkdir /mnt/localssd/alice; echo >/mnt/localssd/alice/a")
    assert "would come back as the login's own" in (await node.survey("ops")).warnings[0]
    node.sh("chmod 600 /mnt/localssd/alice/a")

    assert "/mnt/localssd/alice/a" in await fails(node.guest("ops").examine(node.spec), "source_unreadable")
    node.sh("echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops; rm -r /home/ops/.local")
    await fails(node.guest("ops", sudo=False).examine(node.spec), "source_unreadable")
    assert (await node.guest("ops").examine(node.spec)).files == 1
    assert node.sh("find /home /mnt/shared -mindepth 2; ls /mnt/shared") == "lost+found\n"


async def test_source_and_destination_must_be_separate_durable_mounts(real_guest):
    node = real_guest.boot(ONE_DISK)
    node.configure(paths=("/usr/share",))
    await fails(node.back_up(), "source_not_mounted")
    node.sh("mkdir /mnt/localssd/data /mnt/localssd/beside")
    for destination, reason, cause in (
        ("/usr/share", "destination_not_mounted", "root file system"),
        ("/run", "destination_not_mounted", "in memory"),
        ("/mnt/localssd/beside", "destination_on_local_ssd", "Local SSD"),
    ):
        node.configure(paths=("/mnt/localssd/data",), destination=destination, location=f"{destination}/gpu-1/1")
        assert cause in await fails(node.back_up(), reason)
    node.configure(require_mount=False)
    await fails(node.back_up(), "destination_on_local_ssd")


async def test_destination_that_ignores_modes_is_refused(real_guest):
    node = real_guest.boot(ONE_DISK)
    node.sh("mkdir -p /mnt/shared/gpu-1/1; chmod 755 /mnt/shared/gpu-1/1")

    assert "mode 755" in await fails(node.back_up(), "destination_not_private")


@pytest.mark.parametrize("require_mount", [True, False])
async def test_restore_waits_for_the_disk_and_creates_a_path_below_it(real_guest, require_mount):
    node = real_guest.boot(ONE_DISK)
    node.sh("mkdir /mnt/localssd/data; echo weights >/mnt/localssd/data/a")
    node.configure(paths=("/mnt/localssd/data",), require_mount=require_mount)
    await node.back_up()

    await fails(node.boot("mkdir /mnt/localssd").restore(), "disk_not_mounted", Transient)
    assert node.sh("ls -A /mnt/localssd") == ""
    await node.boot(ONE_DISK).restore()
    assert node.path("/mnt/localssd/data/a").read_text() == "weights\n"


async def test_too_little_space_is_caught_before_copying_and_what_is_copied_counts(real_guest):
    node = real_guest.boot(ONE_DISK, size="96m")
    node.sh("head -c 35M /dev/urandom >/mnt/localssd/a")
    node.configure(paths=("/mnt/localssd",))
    await finished(lambda: node.guest().copy_early(node.spec))
    assert (await node.survey()).bytes == 35 << 20
    node.sh("head -c 30M /dev/urandom >/mnt/localssd/b")

    assert "and 30.0 MiB is needed" in await fails(node.survey(), "destination_full")
    assert "and 30.0 MiB is needed" in await fails(node.back_up(), "destination_full")


async def test_destination_that_fills_midway_gets_no_manifest(real_guest):
    node = real_guest.boot(ONE_DISK)
    # Holes this small are not kept, so the copy outgrows the estimate.
    node.sh("for n in $(seq 140); do echo | dd of=/mnt/localssd/a bs=512k seek=$n status=none; done")

    assert "No space left" in await fails(node.back_up(), "destination_full")
    assert not node.path(f"{node.spec.location}/manifest.json").exists()


async def test_smaller_disk_is_caught_before_restoring(real_guest):
    node = real_guest.boot(ONE_DISK)
    node.sh("head -c 8M /dev/urandom >/mnt/localssd/a")
    await node.back_up()

    await fails(node.boot(size="4m").restore(), "restore_full")


async def test_disk_that_takes_no_acls_keeps_the_file_private_and_says_so(real_guest):
    node = real_guest.boot(ONE_DISK)
    node.sh("cd /mnt/localssd; echo >a; chmod 604 a; setfacl -m u:6000:rw,u:6001:- a")
    await node.back_up()
    node.boot("mkdir /mnt/localssd; mount -t ramfs ramfs /mnt/localssd")

    assert "ACL or the attributes of /mnt/localssd/a" in await fails(node.restore(), "restore_unwritable")
    assert node.sh("stat -c %a /mnt/localssd/a") == "600\n"


async def test_other_file_system_below_a_path_is_left_out_unless_it_is_listed(real_guest):
    node = real_guest.boot(f"{ONE_DISK}; cd /mnt/localssd; mkdir listed other")
    node.sh("cd /mnt/localssd; for name in listed other; do mount -t tmpfs x $name; echo >$name/a; done")
    node.configure(paths=("/mnt/localssd", "/mnt/localssd/listed"))

    backup = await node.back_up()

    assert backup.files == 1
    assert backup.warnings == ("/mnt/localssd/other is another file system (tmpfs), and is left out.",)
    node.path("/mnt/localssd/listed/a").unlink()
    await node.restore()
    assert node.path("/mnt/localssd/listed/a").exists()


@pytest.mark.parametrize("point", ["/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"])
async def test_users_files_on_a_disk_that_is_bound_whole_for_a_daemon_are_saved(real_guest, point):
    node = real_guest.boot(f"{ONE_DISK}; fresh /mnt/localssd/alice/weights; mkdir {point}")
    node.sh(f"mount --bind /mnt/localssd {point}")

    assert (await node.survey()).files == 1


async def test_restore_turns_to_sudo_for_owners_even_where_the_login_can_read_the_backup(real_guest):
    node = real_guest.boot(f"sudoer; {ONE_DISK}")
    node.sh("mkdir -m 700 /mnt/localssd/alice; echo >/mnt/localssd/alice/a; chown -R 5000:5000 /mnt/localssd/alice")
    await node.back_up("ops")
    node.sh("chmod -R a+rX /mnt/shared; rm -r /home/ops/.local")

    await node.boot().restore("ops")

    assert node.sh("stat -c %u:%g /mnt/localssd/alice/a") == "5000:5000\n"


async def test_logins_own_copy_is_stopped_before_root_takes_over(real_guest):
    node = real_guest.boot(f"sudoer; {ONE_DISK}")
    node.sh("truncate -s 1T /mnt/localssd/endless; chown ops /mnt/localssd/endless")
    node.configure(paths=("/mnt/localssd",))
    assert await node.guest("ops").copy_early(node.spec) is not None
    node.sh("echo >/mnt/localssd/roots")

    await node.survey("ops")

    assert node.sh("find /home/ops -name job.lock -exec flock -n {} true ';' -print | wc -l") == "2\n"
