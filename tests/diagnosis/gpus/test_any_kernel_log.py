"""From the kernel log, through the agent or an alert, to codes. Any user can name a process, in 15 characters."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetmend.activities.guest.agent.kernel_log import xids_in
from fleetmend.contracts.xids import SXIDS
from fleetmend.diagnosis.alerts.senders.kernel_lines import lines_in
from fleetmend.diagnosis.xids import XIDS
from tests.damage import damages, free_text, seeded

XID, REGISTERS = "NVRM: Xid (PCI:0000:04:00): ", " 0x00000000" * 6
MEANINGS = {
    "48, {who}An uncorrectable double bit error (DBE) has been detected on GPU": (48, ""),
    "79, {who}GPU has fallen off the bus.": (79, ""),
    "119, {who}Timeout after 6s of waiting for RPC response from GPU0 GSP!" + " Expected function 76" * 4: (119, ""),
    "144, {who}SAW_MVB Fatal XC0 i0 Link 2 (0x00000007" + REGISTERS + ")": (144, "Fatal"),
    "144, {who}SAW_MVB Nonfatal XC0 i0 Link 2 (0x00000008" + REGISTERS + ")": (144, "Nonfatal"),
    "149, {who}NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x02a005c6" + REGISTERS + ")": (149, "Fatal"),
    "149, {who}NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x026005c6" + REGISTERS + ")": (149, "none"),
    "154, {who}GPU recovery action changed from 0x0 (None) to 0x2 (OS Reboot)": (154, "OS Reboot"),
}
names = free_text("Nonfatal XC0", "Fatal XC1", "to 0x0", "NVRM: ", "SXid (", "Xid (a): 79", r"\n", "\x0b", most=3)


@st.composite
def logs(draw):
    """As dmesg or the journal prints it, with what it means."""
    prefix = "[1234567.123456] " + draw(st.sampled_from(["", "gpu-1 kernel: ", f"{'h' * 64} kernel: "]))
    driver = draw(st.sampled_from([XID, "NVRM: Xid (PCI:0000:04:00 GPU-I:05): "]))
    lines, meant = [], set()
    for form, name in draw(st.lists(st.tuples(st.sampled_from(list(MEANINGS)), names), min_size=1, max_size=4)):
        lines += [driver + form.format(who=f"pid=4711, name={name[:15]}, "), f"Killed process 7 ({name[:15]})"]
        meant.add(MEANINGS[form])
    return "".join(f"{prefix}{line}\n" for line in lines), meant


def alerted(log):
    return {line[:2] for line in lines_in(log)}


def probed(log):
    return {meaning for kept in xids_in(log) for meaning in alerted(kept["line"])}


@seeded
@given(logs())
def test_every_planted_fault_is_found_and_no_other(planted):
    log, meant = planted

    assert alerted(log) == probed(log) == meant


@seeded
@given(logs(), damages)
def test_damage_never_makes_a_fault_harmless(planted, damage):
    log, meant = planted

    for read in (alerted, probed):
        assert {each for each in read(damage(log)) if each[1] in ("Nonfatal", "none", "None", "0")} <= meant


@pytest.mark.parametrize("name", [r"Nonfatal XC0\n", "NVRM: x", "a, SXid (", "Nonfatal XC0\x0b"])
def test_name_of_a_process_does_not_hide_that_its_error_is_fatal(name):
    line = f"{XID}144, pid=7, name={name}, SAW_MVB Fatal XC0 i0 Link 2"

    assert alerted(line) == probed(line) == {(144, "Fatal")}


@pytest.mark.parametrize("end", ["", ", SAW_M", "\n, SAW_MVB Fatal XC0 i0 Link 2"])
def test_line_that_ends_after_the_name_has_no_severity(end):
    assert probed(f"{XID}144, pid=7, name=Nonfatal XC0{end}") == {(144, "")}


@pytest.mark.parametrize("end", ["", "...", "\N{HORIZONTAL ELLIPSIS}", " [truncated]"])
def test_line_that_is_cut_in_its_code_is_never_another_code(end):
    for xid in XIDS:
        line = f"{XID}{xid}, pid=7" if xid not in SXIDS else XID
        assert {code for cut in range(len(line)) for code, _ in alerted(line[:cut] + end)} <= {xid}


def test_word_that_is_cut_short_excuses_no_link():
    assert alerted(f"{XID}149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x2600011") == {(149, "Fatal")}


def test_process_that_is_named_like_an_xid_does_not_take_its_place():
    assert probed(f"{XID}48, DBE\nKilled process 7 (Xid (a): 48)") == {(48, "")}


def test_long_host_name_in_the_journal_does_not_cut_the_code():
    line = f"[1234567.123456] {'h' * 64} kernel: NVRM: Xid (PCI:0000:04:00.0): 119, {'Timeout ' * 20}"

    assert probed(line) == {(119, "")}
    assert xids_in(line)[0]["line"].startswith("[1234567.123456]")


def test_fatal_error_outlasts_any_number_of_different_harmless_ones():
    harmless = [f"{XID}145, RLW Nonfatal XC0 i0 Link 2 (0x{word:08x})" for word in range(100)]

    assert (145, "Fatal") in probed("\n".join([f"{XID}145, RLW Fatal XC0 i0 Link 2 (0x00000004)", *harmless]))
