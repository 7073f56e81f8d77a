import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import pytest

from fleetmend.activities.errors import Transient
from fleetmend.activities.schedulers.kubernetes.client import Json, KubeApi
from fleetmend.activities.schedulers.kubernetes.job_guest import JobGuest
from fleetmend.config.jobs import JobSettings
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.contracts.backups import Backup, BackupSpec, CheckResult, Progress
from fleetmend.simulator.cluster import Cluster
from tests.activities.guest.machine import fails, finished, until
from tests.drill import eventually

pytestmark = pytest.mark.slow

JOBS = "/apis/batch/v1/namespaces/fleetmend-jobs/jobs"
PODS = "/api/v1/namespaces/fleetmend-jobs/pods"
DOCUMENTED_RIGHTS = [
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]},
    {"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["list"]},
    {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]},
    {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create", "get", "delete"]},
]


class Site:
    def __init__(self, cluster: Cluster, root: Path) -> None:
        self.cluster = cluster
        cluster.add_namespace("fleetmend-jobs")
        self.node = cluster.add_node("gpu-1")
        self.api = KubeApi(KubernetesSettings(kubeconfig=cluster.kubeconfig_for("jobs", DOCUMENTED_RIGHTS)), 20)
        self.ssd, self.nfs = root / "ssd", root / "nfs"
        self.ssd.mkdir()
        self.nfs.mkdir()
        (self.ssd / "a").write_text("weights")
        location = str(self.nfs / "1")
        self.spec = BackupSpec(
            paths=(str(self.ssd),), location=location, destination=str(self.nfs), require_mount=False
        )

    def guest(self, **settings: Any) -> JobGuest:
        return JobGuest(self.api, JobSettings(**settings), "gpu-1")

    async def back_up(self, **settings: Any) -> Backup:
        return await finished(lambda: self.guest(**settings).back_up(self.spec))

    async def validate(self, command: str, timeout: float = 30, **settings: Any) -> CheckResult:
        return await finished(lambda: self.guest(**settings).validate(command, "1", timeout))

    def make_endless(self) -> None:
        (self.ssd / "endless").touch()
        os.truncate(self.ssd / "endless", 1 << 40)

    def jobs(self) -> list[Json]:
        return list(self.cluster.api("GET", JOBS)["items"])

    def pods(self, phase: str) -> list[str]:
        found = self.cluster.api("GET", f"{PODS}?fieldSelector=status.phase={phase}")["items"]
        return [pod["metadata"]["name"] for pod in found]


@pytest.fixture
async def site(cluster: Cluster, tmp_path: Path) -> AsyncIterator[Site]:
    site = Site(cluster, tmp_path)
    yield site
    await site.api.close()


async def unreachable(call: Awaitable[object]) -> str:
    return await fails(call, "guest_unreachable", Transient)


async def test_backup_check_restore_and_validation_cost_four_writes(site: Site) -> None:
    backup = await site.back_up()
    (site.ssd / "a").write_text("WEIGHTS")
    check = await finished(lambda: site.guest().check_source(backup, "1"))
    (site.ssd / "a").unlink()
    restored, result = await asyncio.gather(
        finished(lambda: site.guest().restore(site.spec, backup.manifest_sha256)), site.validate("true")
    )

    assert (backup.files, check.changed, restored.files, result.passed) == (1, 1, 1, True)
    assert (site.ssd / "a").read_text() == "weights"
    assert await site.back_up() == backup
    assert [(entry.verb, entry.resource) for entry in site.cluster.writes("jobs")] == [("create", "jobs")] * 4
    assert all("Selector=" in entry.uri for entry in site.cluster.requests("jobs") if entry.verb == "list")
    writable = []
    for job in site.jobs():
        pod = job["spec"]["template"]["spec"]
        assert (pod["nodeName"], pod["tolerations"]) == ("gpu-1", [{"operator": "Exists"}])
        assert pod["automountServiceAccountToken"] is False
        mounts = pod["containers"][0].get("volumeMounts", [])[1:]
        writable.append([mount["mountPath"] for mount in mounts if not mount.get("readOnly")])
    assert writable == [[str(site.nfs)], [], [str(site.ssd), str(site.nfs)], []]
    assert [*site.nfs.rglob("restored")] == [Path(backup.spec.location, "restored")]


async def test_two_workers_share_one_check_whose_command_reaches_the_shell_unchanged(site: Site) -> None:
    command = f"echo run >> {site.nfs}/runs; test $$ -gt 1 && echo GPU $(echo 3) failed; exit 226"
    settings = {"validation_image": "dcgm", "validation_resources": {"nvidia.com/gpu": 8}}

    results = await asyncio.gather(site.validate(command, **settings), site.validate(command, **settings))

    assert set(results) == {CheckResult(passed=False, summary="exit status 226: GPU 3 failed")}
    assert (site.nfs / "runs").read_text() == "run\n"
    (container,) = site.jobs()[0]["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["resources"]) == ("dcgm", {"limits": {"nvidia.com/gpu": "8"}})
    assert not container["securityContext"]["privileged"]


async def test_check_that_overruns_fails(site: Site) -> None:
    result = await site.validate("echo waiting; sleep 60", timeout=0.5)

    assert result == CheckResult(passed=False, summary="timed out after 0.5 s: waiting")


async def test_error_is_told_once_and_the_next_ask_starts_afresh(site: Site) -> None:
    shutil.move(site.ssd, site.nfs / "away")
    await fails(site.back_up(), "source_missing")
    shutil.move(site.nfs / "away", site.ssd)

    assert (await site.back_up()).files == 1


async def test_restore_before_the_disk_is_mounted_is_transient_and_tried_again(site: Site) -> None:
    spec = site.spec.model_copy(update={"paths": ("/fleetmend-no-such-disk",), "require_mount": True})

    await fails(finished(lambda: site.guest().restore(spec, None)), "disk_not_mounted", Transient)

    assert [entry.verb for entry in site.cluster.writes("jobs")] == ["create", "delete", "create"]


async def test_copy_whose_pod_is_deleted_resumes_without_copying_again(site: Site) -> None:
    site.make_endless()
    copy = site.nfs / "1/data/files-00000001.tar"
    await site.guest().back_up(site.spec)
    await until(lambda: any("files-" in path.read_text() for path in site.node.guest.home.rglob("*.journal")))
    os.link(copy, site.nfs / "first-copy")
    await until(lambda: site.pods("Running"))
    site.cluster.api("DELETE", f"{PODS}/{site.pods('Running')[0]}")
    await until(lambda: not site.pods("Running"))
    (site.ssd / "endless").unlink()

    assert (await site.back_up()).files == 1
    assert copy.samefile(site.nfs / "first-copy")


async def test_agent_that_dies_three_times_is_given_up_on_with_its_last_words(site: Site) -> None:
    (site.nfs / "python3").write_text("#!/bin/sh\necho out of memory; exit 9")
    (site.nfs / "python3").chmod(0o755)
    site.cluster.guest_environment["PATH"] = str(site.nfs)

    assert "out of memory" in await fails(site.back_up(), "job_keeps_dying")
    assert not site.jobs()


async def test_stop_ends_the_copy_and_may_be_repeated(site: Site) -> None:
    site.make_endless()
    assert isinstance(await site.guest().back_up(site.spec), Progress)
    await until(lambda: site.pods("Running"))

    await site.guest().stop(site.spec)
    await site.guest().stop(site.spec)

    await until(lambda: not site.node.pods())
    assert not site.jobs()


def reboot(site: Site) -> None:
    site.cluster.api("PATCH", f"{site.node.path}/status", {"status": {"nodeInfo": {"bootID": "next"}}})


@pytest.mark.parametrize("change", [reboot, lambda site: site.node.recreate()], ids=["reboot", "new node"])
async def test_check_from_another_boot_is_run_again(site: Site, change: Callable[[Site], None]) -> None:
    command = f"test -e {site.ssd}/a"
    assert (await site.validate(command)).passed
    (site.ssd / "a").unlink()
    change(site)

    assert not (await site.validate(command)).passed


async def test_old_result_is_not_trusted(site: Site, monkeypatch: pytest.MonkeyPatch) -> None:
    await site.back_up()
    (site.nfs / "1/manifest.json").write_text("{}")
    with monkeypatch.context() as later:
        later.setattr("fleetmend.activities.schedulers.kubernetes.job_guest.FRESH_FOR", -1)
        assert isinstance(await site.guest().back_up(site.spec), Progress)

    await fails(site.back_up(), "backup_corrupt")


async def test_image_that_cannot_be_pulled_is_named_and_a_mended_setting_takes_effect(site: Site) -> None:
    site.cluster.image_pull_fails = True
    assert 'ImagePullBackOff: Back-off pulling image "typo"' in await unreachable(site.back_up(image="typo"))

    assert isinstance(await site.guest(image="mended").back_up(site.spec), Progress)

    assert [job["spec"]["template"]["spec"]["containers"][0]["image"] for job in site.jobs()] == ["mended"]


async def test_refusal_by_pod_security_is_named(site: Site) -> None:
    site.cluster.add_namespace("strict")
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    site.cluster.api("PATCH", "/api/v1/namespaces/strict", {"metadata": {"labels": labels}})

    assert "violates PodSecurity" in await unreachable(site.back_up(namespace="strict"))


async def test_pod_that_the_kubelet_rejects_is_not_a_failed_check(site: Site) -> None:
    site.cluster.image_pull_fails = True
    await unreachable(site.validate("true"))
    rejected = {"status": {"phase": "Failed", "reason": "OutOfnvidia.com/gpu", "containerStatuses": None}}
    site.cluster.api("PATCH", f"{PODS}/{site.pods('Pending')[0]}/status", rejected)

    assert "OutOfnvidia.com/gpu" in await unreachable(site.validate("true"))


@pytest.mark.parametrize(
    "sign", [{"reason": "Evicted"}, {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}], ids=str
)
async def test_check_that_kubernetes_cut_short_is_run_again(site: Site, sign: Json) -> None:
    command = f"test -e {site.ssd}/b"
    assert not (await site.validate(command)).passed
    site.cluster.api("PATCH", f"{PODS}/{site.pods('Failed')[0]}/status", {"status": sign})
    (site.ssd / "b").touch()

    assert (await site.validate(command)).passed


async def test_dead_kubelet_or_missing_node_is_named_and_gets_no_job(site: Site) -> None:
    site.node.kubelet_dead = True
    assert "kubelet has stopped reporting" in await unreachable(site.back_up())
    site.node.delete()
    assert "not registered" in await unreachable(site.back_up())
    assert not site.cluster.writes("jobs")


async def test_unusable_paths_are_refused_before_any_call(site: Site) -> None:
    await fails(site.back_up(state_dir=f"{site.ssd}/state"), "state_unusable")
    await fails(site.guest().back_up(site.spec.model_copy(update={"paths": ("/",)})), "spec_invalid")
    assert not site.cluster.requests("jobs")


@pytest.mark.parametrize("behind_an_early_copy", [False, True])
async def test_copy_reports_its_bytes_and_rate_through_its_log(site: Site, behind_an_early_copy) -> None:
    site.make_endless()

    async def copying_early() -> bool:
        return (await site.guest().copy_early(site.spec)).step == "copying"

    if behind_an_early_copy:
        await eventually(copying_early)

    async def copying() -> Progress | None:
        progress = await site.guest().back_up(site.spec)
        return progress if progress.step == "copying" else None

    progress = await eventually(copying)
    await site.guest().stop(site.spec)

    assert (progress.bytes_total, progress.rate > 0) == ((1 << 40) + 7, True)


async def test_missing_namespace_is_made_if_that_is_allowed_and_otherwise_named(site: Site) -> None:
    assert "no namespace backups-1" in await fails(site.back_up(namespace="backups-1"), "job_namespace_missing")
    site.api, limited = KubeApi(KubernetesSettings(kubeconfig=site.cluster.kubeconfig), 20), site.api
    await limited.close()

    assert (await site.back_up(namespace="backups-1")).files == 1
    labels = site.cluster.api("GET", "/api/v1/namespaces/backups-1")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "privileged"


async def test_more_backups_than_fit_a_message_are_listed_in_pages(site: Site) -> None:
    for number in range(100):
        (site.nfs / f"gpu-{number}-7/20260101T000000.000000Z-1").mkdir(parents=True)

    first, more = await finished(lambda: site.guest().list_backups(site.spec, "", "", "1"))
    rest, still_more = await finished(lambda: site.guest().list_backups(site.spec, "", first[-1].location, "1"))

    assert (len({each.location for each in first + rest}), more, still_more) == (100, True, False)
