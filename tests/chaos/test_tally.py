import subprocess

from tests.chaos.evidence import Act, Execution, Machine
from tests.chaos.plan import Aim
from tests.chaos.rules import Violation
from tests.chaos.tally import WaveLog, figures_of, this_code, total
from tests.chaos.wave import Played, Verdict


def wave(command, *violations):
    machine = Machine("gpu-1", (Execution("reboot-node", 0, 1),), acts=(Act("reset", 0, 1),))
    played = Played(Aim("reboot", "reset", "429", "before", 0), machine, aimed_hit=True, faulted=True)
    return figures_of(Verdict([played], list(violations), 0, {}), command=command, seconds=1)


def test_a_later_sitting_adds_up_the_waves_of_the_same_code_with_their_violations(tmp_path):
    log = tmp_path / "waves.jsonl"
    WaveLog(log, "old").add(wave("a"))
    WaveLog(log, "new").add(wave("b", Violation(1, "gpu-1", "twice")))
    WaveLog(log, "new").add(wave("c"))

    waves = WaveLog(log, "new").waves
    figures = total([*waves.values()])

    assert (list(waves), figures["faulted"], figures["acts"]) == (["b", "c"], 2, {"reset": 2})
    assert [violation["repeat"] for violation in figures["violations"]] == ["b"]


def test_only_a_change_to_the_product_or_the_campaign_makes_other_code(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    codes = [this_code(tmp_path)]

    for name in ("docs/a.md", "tests/chaos/test_a.py", "tests/chaos/a.jsonl", "workflows/a.py", "tests/chaos/b/a.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("new")
        codes.append(this_code(tmp_path))
    (tmp_path / "workflows/a.py").write_text("changed")

    assert [codes.index(code) for code in codes] == [0, 0, 0, 0, 4, 5]
    assert this_code(tmp_path) not in codes
