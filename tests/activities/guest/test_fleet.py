import shutil
from pathlib import Path

from fleetmend.activities.guest.ssh import SshGuest
from fleetmend.config.ssh import SshSettings
from fleetmend.contracts.backups import BackupSpec
from fleetmend.simulator import Fleet
from tests.activities.guest.machine import NAMES, finished


async def test_simulated_vm_is_backed_up_and_restored_with_the_pool_config(tmp_path: Path) -> None:
    with Fleet(tmp_path) as fleet:
        vm = fleet.add_vm("gpu-1", files={"run/model.bin": b"weights"})
        config = fleet.pool_config()["backup"]
        guest = SshGuest(SshSettings(**config["ssh"]), NAMES, 30)
        root = config["destination"]
        spec = BackupSpec(paths=(str(vm.ssd),), location=f"{root}/1", destination=root, require_mount=False)

        backup = await finished(lambda: guest.back_up(spec))
        shutil.rmtree(vm.ssd / "run")
        await finished(lambda: guest.restore(spec, backup.manifest_sha256))

        assert (vm.ssd / "run/model.bin").read_bytes() == b"weights"
