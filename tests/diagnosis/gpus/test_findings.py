import json
import os
import re
import uuid
from pathlib import Path

import pytest

from fleetmend.activities.guest.agent.gpu_work import packed, unpacked
from fleetmend.activities.guest.agent.kernel_log import io_errors_in, xids_in
from fleetmend.activities.guest.agent.smi import read_query
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.policy import ValidationPolicy
from fleetmend.contracts.probes import Expected, Port, Probe, ProbedGpu, Ssd
from fleetmend.contracts.symptoms import Symptom
from fleetmend.diagnosis.gpus.findings import expected_of, judge_probe
from fleetmend.diagnosis.gpus.ladder import RUNGS

DOCUMENTS = ["smi-535-a100-mig.xml", "smi-570-rtx3060.xml", "smi-595-rtx4000.xml"]
FIELDS = (Symptom.ECC, Symptom.GPU_MISSING, Symptom.REMAP_FAILED, Symptom.SLOWDOWN, Symptom.FABRIC)
ONE = Expected(gpus=1)


def sample(name):
    if "FLEETMEND_REFERENCE_DATA" not in os.environ:
        pytest.skip("set FLEETMEND_REFERENCE_DATA to the folder that holds gpu/, with real captures")
    return (Path(os.environ["FLEETMEND_REFERENCE_DATA"]) / "gpu" / name).read_text()


def judged(expected=ONE, since=None, **fields):
    return judge_probe(Probe(**{"smi_status": 0, "gpus": [{}], "xids": []} | fields), expected, {}, since)


def kinds(health):
    return [finding.kind for finding in health.findings]


@pytest.mark.parametrize("name", DOCUMENTS)
def test_real_healthy_gpu_of_each_driver_generation_has_no_finding(name):
    read = read_query(f"WARNING: infoROM is corrupted at gpu 0000:00:04.0\n{sample(name)}\n")

    health = judged(**read)

    (gpu,) = read["gpus"]
    assert (gpu["uuid"][:4], read["driver"][:3], health.findings) == ("GPU-", name[4:7], ())
    assert health.rules_out(Symptom.RESET_REQUIRED)
    assert health.rules_out(Symptom.SLOWDOWN)
    assert health.rules_out(Symptom.REMAP_FAILED) is ("595" in name)
    assert health.rules_out(Symptom.ECC) is ("535" in name)


@pytest.mark.parametrize(
    ("driver", "tag", "value", "kind"),
    [
        ("535", "reset_required", "Yes", "reset_required"),
        ("535", "drain_and_reset_recommended", "Yes", "reset_required"),
        ("535", "dram_uncorrectable", "1", "ecc"),
        ("535", "clocks_event_reason_hw_power_brake_slowdown", "Active", "slowdown"),
        ("535", "clocks_event_reason_sw_power_cap", "Active", None),
        ("535", "dram_correctable", "9000", None),
        ("570", "gpu_recovery_action", "Reboot", "reboot_required"),
        ("570", "gpu_recovery_action", "Drain and Reset", "reset_required"),
        ("570", "gpu_recovery_action", "Drain P2P", "other_recovery"),
        ("570", "gpu_recovery_action", "Recover IMEX Domain", "other_recovery"),
        ("570", "gpu_recovery_action", "[Not Supported]", None),
        ("570", "sram_uncorrectable_secded", "2", "ecc"),
        ("570", "sram_threshold_exceeded", "Yes", "sram_threshold"),
        ("595", "remapped_row_pending", "Yes", "remap_pending"),
        ("595", "remapped_row_pending", "[GPU requires reset]", "reset_required"),
        ("595", "remapped_row_failure", "Yes", "remap_failed"),
        ("595", "tpc_repair_pending", "Yes", "remap_pending"),
        ("595", "clocks_event_reason_hw_thermal_slowdown", "Active", "slowdown"),
        ("595", "state", "Not Started", "fabric"),
        ("595", "summary", "Unhealthy", "fabric"),
    ],
)
def test_field_that_we_edited_in_a_real_capture(driver, tag, value, kind):
    text = sample(next(name for name in DOCUMENTS if driver in name))
    edited = re.sub(f"<{tag}>[^<]*", f"<{tag}>{value}", text)

    read = read_query(edited)
    health = judged(**read)

    assert edited != text
    assert [(f.kind, f.gpu) for f in health.findings] == ([(kind, read["gpus"][0]["uuid"])] if kind else [])


@pytest.mark.parametrize(("other", "is_ruled_out"), [("No", True), (None, True), ("[Unknown Error]", False)])
def test_one_clean_field_does_not_vouch_for_an_unreadable_one(other, is_ruled_out):
    health = judged(gpus=[{"reset_required": "No", "drain_and_reset": other}])

    assert (health.findings, health.rules_out(Symptom.RESET_REQUIRED)) == ((), is_ruled_out)


def test_lifetime_counts_are_no_finding_and_drivers_before_535_are_read():
    document = """<nvidia_smi_log><gpu id="0"><ecc_errors>
        <volatile><double_bit><total>0</total></double_bit></volatile>
        <aggregate><double_bit><total>7</total></double_bit></aggregate></ecc_errors>
        <clocks_throttle_reasons><clocks_throttle_reason_hw_thermal_slowdown>Active
        </clocks_throttle_reason_hw_thermal_slowdown></clocks_throttle_reasons></gpu></nvidia_smi_log>"""

    health = judged(**read_query(document))

    assert (kinds(health), health.rules_out(Symptom.ECC)) == (["slowdown"], True)


@pytest.mark.parametrize("output", ["", "No devices were found", "<nvidia_smi_log><gpu>", "</nvidia_smi_log>"])
def test_output_that_is_no_report_rules_nothing_out(output):
    health = judged(**{"gpus": None} | read_query(output))

    assert (health.findings, [kind for kind in FIELDS if health.rules_out(kind)]) == ((), [])


@pytest.mark.parametrize(
    ("status", "found"),
    [(None, ["smi_hangs"]), (15, ["gpu_missing"]), (6, ["driver_error"]), (9, ["driver_error"]), (4, []), (127, [])],
)
def test_how_nvidia_smi_ends(status, found):
    assert kinds(judged(smi_status=status, gpus=None)) == found


def test_gpus_are_counted():
    assert kinds(judged(Expected(gpus=8), gpus=[{}] * 7)) == ["gpu_missing"]
    assert not judged(Expected(), gpus=[{}] * 7).rules_out(Symptom.GPU_MISSING)


def test_real_kernel_log_gives_its_xid_on_its_gpu():
    gpus = [ProbedGpu(bus="00000000:04:00.0", uuid="GPU-a"), ProbedGpu(bus="00000000:9B:00.0", uuid="GPU-b")]

    health = judged(gpus=gpus, xids=xids_in(sample("dmesg-xid-119.txt")))

    assert [(f.kind, f.xid, f.gpu) for f in health.findings] == [("xid", 119, "GPU-b")]


def xid_line(second, code, rest=""):
    return f"[{second:12.6f}] NVRM: Xid (PCI:0000:04:00): {code}, {rest}"


def test_flood_of_harmless_lines_hides_no_fault_and_the_reply_fits_a_job():
    log = [xid_line(1, 144, "SAW_MVB Fatal XC0 i0 Link 2"), xid_line(2, 48)]
    log += [xid_line(n, 144, f"SAW_MVB Nonfatal XC0 i0 Link 2 (0x{n:08x} {uuid.uuid4()})") for n in range(3, 30)]
    log += [xid_line(n, 13, f"pid={n}") for n in range(30, 5000)]
    gpus = [{"uuid": f"GPU-{uuid.uuid4()}", "serial": str(uuid.uuid4().int)[:13]} for _ in range(16)]

    reply = packed({"smi_status": 0, "gpus": gpus, "xids": xids_in("\n".join(log))})

    assert len(json.dumps({"result": reply})) < 4096
    assert sorted(finding.xid for finding in judged(**unpacked(reply)).findings) == [48, 144]


def test_only_what_a_boot_has_logged_since_an_earlier_probe_is_new():
    before = Probe(smi_status=0, boot_id="a", xids=xids_in(xid_line(1, 48)))

    assert kinds(judged(since=before, boot_id="a", xids=before.xids)) == []
    assert kinds(judged(since=before, boot_id="a", xids=xids_in(f"{xid_line(1, 48)}\n{xid_line(9, 48)}"))) == ["xid"]
    assert kinds(judged(since=before, boot_id="b", xids=before.xids)) == ["xid"]


@pytest.mark.parametrize(
    ("state", "downed", "days_up", "expected", "found", "ruled_out"),
    [
        ("4: ACTIVE", 0, 1, 1, [], True),
        ("1: DOWN", 1, 1, None, ["link_down"], False),
        ("1: DOWN", 0, 1, None, [], False),  # it may have no cable
        ("1: DOWN", 0, 1, 1, ["link_down"], False),
        ("1: DOWN", 1, 1, 0, [], True),  # a spare one
        ("4: ACTIVE", 3, 1, None, ["link_flapping"], False),
        ("4: ACTIVE", 3, 200, None, [], False),
    ],
)
def test_port(state, downed, days_up, expected, found, ruled_out):
    port = Port(name="mlx5_0/1", state=state, downed=downed)

    health = judged(Expected(ports=expected), ports=[port], uptime=days_up * 86400)

    assert kinds(health) == found
    assert all(map(health.rules_out, (Symptom.LINK_DOWN, Symptom.LINK_FLAPPING))) is ruled_out


def test_port_that_was_down_before_a_restart_is_still_missed_and_old_flaps_are_not_new():
    before = Probe(
        smi_status=0,
        boot_id="a",
        ports=[Port(name="0", state="ACTIVE", downed=4), Port(name="1", state="DOWN", downed=1)],
    )
    vm = Vm(name="a", id="1", status="RUNNING", machine_type="a3", project="p", zone="z")
    expected = expected_of(vm, ValidationPolicy(accelerators=None, has_command=False), before)

    health = judged(expected, before, boot_id="b", ports=[before.ports[0], Port(name="1", state="DOWN", downed=0)])

    assert kinds(health) == ["link_down"]


@pytest.mark.parametrize(("action", "found"), [("None", []), (None, ["xid"])])
def test_request_for_a_reset_that_the_driver_has_withdrawn_is_no_finding(action, found):
    line = xid_line(1, 154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)")

    assert kinds(judged(gpus=[{"bus": "00000000:04:00.0", "recovery_action": action}], xids=xids_in(line))) == found


def test_local_ssd_that_is_dead_missing_or_has_errors():
    errors = io_errors_in(
        "blk_update_request: critical medium error, dev nvme1n1, sector 8\nI/O error, dev sda, sector 0"
    )
    good, two = Ssd(name="nvme1n2", state="live", io_errors=errors["nvme1n2"]), Expected(local_ssds=2)

    assert judged(two, disks=[good, good]).rules_out(Symptom.BAD_DISK)
    for disks in ([good], [good, Ssd(name="a", state="dead")], [good, Ssd(name="a", io_errors=errors["nvme1n1"])]):
        assert kinds(judged(two, disks=disks)) == ["bad_disk"]


def test_every_kind_has_its_rung():
    assert set(RUNGS) == set(Symptom) - {Symptom.XID}
