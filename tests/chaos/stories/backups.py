"""Machines whose data is saved in other ways than one disk's, over SSH, to a folder."""

import os
import subprocess

from fleetmend import FaultReport, RestoreBackup
from fleetmend.activities.guest import wire
from fleetmend.activities.guest.base import request_for
from fleetmend.contracts.backups import BackupSpec
from tests.chaos.stories.google import on_google, subject_for
from tests.chaos.stories.subject import FILES, files_on


def two_disks(site, name):
    second = {"shards/0.bin": b"tokens" * 500}
    return on_google(site, name, FaultReport, files=FILES, layout="two_disks", second_disk=second)


def by_jobs(site, name):
    site.pools["job"] = {"guest": "job"}
    return on_google(site, name, FaultReport, inputs={"pool": "job"}, files=FILES)


def to_a_bucket(site, name):
    site.pools["bucket"] = {"backup": {"destination": site.bucket.url}}
    return on_google(site, name, FaultReport, inputs={"pool": "bucket"}, files=FILES)


def with_an_empty_dir(site, name):
    kubernetes = {"kubelet_dir": site.cluster.kubelet_dir_template}
    site.pools["scratch"] = {"drain": {"empty_dirs": "save"}, "kubernetes": kubernetes}
    return on_google(site, name, FaultReport, inputs={"pool": "scratch"}, empty_dir={"state": b"step 7"})


def wiped(site, name):
    """It has a backup from an earlier repair, and none of the files."""
    vm = site.fleet.add_vm(name, files=FILES)
    location = f"{site.fleet.backups}/{name}-{vm.id}/earlier"
    spec = BackupSpec(paths=(str(vm.ssd),), location=location, destination=str(site.fleet.backups))
    command = wire.foreground_command(request_for("back_up", spec), os.devnull)
    # A slow backup prints its progress, which would end up before the campaign's figures.
    subprocess.run(command, env=vm.guest.log_in(name), stdout=subprocess.DEVNULL, check=True)
    files = files_on(vm)
    vm.guest.wipe_ssd()
    request = RestoreBackup(target=vm.path, pool="gpu", location=location)
    return subject_for(vm, site.cluster.add_node(vm=vm), request=request, files=files)
