from datetime import timedelta

import pytest

from fleetmend.diagnosis.pingmesh.csv_results import read_csv
from fleetmend.diagnosis.pingmesh.judging import judge
from fleetmend.diagnosis.pingmesh.logs import read_log
from fleetmend.diagnosis.pingmesh.topology import parse_topology
from tests.diagnosis.pingmesh.writing import Pod

both = pytest.mark.parametrize("generation", ["mesh", "ring"])


def verdict(pod, *, without=(), **options):
    results = {node: read_log(node, pod.log(node)) for node in pod.servers if node not in without}
    return judge(results, parse_topology(pod.topology()), **options)


def found(pod, **options):
    """An unconfirmed finding has a question mark."""
    findings = verdict(pod, **options).findings
    return [(each.kind + ("" if each.confirmed else "?"), each.node, *each.npus) for each in findings]


def dead(*npus, node="n1"):
    return {(node, npu): 100 for npu in npus}


@both
@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ({}, []),
        ({"npus": dead(5)}, [("dead_npu", "n1", 5)]),
        ({"npus": {("n1", 5): 30}}, [("degraded_npu", "n1", 5)]),
        ({"npus": {("n1", 5): 1}}, []),
        ({"npus": dead(4, 5)}, [("dead_npu", "n1", 4, 5)]),
        ({"npus": dead(5, 6)}, [("dead_npu", "n1", 5), ("dead_npu", "n1", 6)]),
        ({"npus": dead(1, 5)}, [("dead_npu", "n1", 1), ("dead_npu", "n1", 5)]),
        ({"npus": dead(*range(10))}, [("node_fabric", "n1")]),
        ({"fabrics": {"n1"}}, [("node_fabric", "n1")]),
        ({"fabrics": {"n0", "n1", "n2"}}, [("shared_fabric", None)]),
        ({"npus": {(f"n{node}", 3): 100 for node in range(4)}}, [("shared_fabric", None, 3)]),
        ({"paths": {(("n1", 3), ("n1", 5)): 100}}, [("path", "n1", 3, 5)]),
        ({"absent": {("n1", 5)}}, []),
        ({"unsampled": {("n1", 5)}}, []),
        ({"silent": {"n1"}}, [("silent", "n1")]),
        ({"no_storage": {"n1"}}, [("silent", "n1")]),
    ],
)
def test_patterns_that_both_generations_show(generation, faults, expected):
    assert found(Pod(generation).run(1).run(4, **faults)) == expected


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ({"down": {"n1"}}, [("dead_peer", "n1")]),
        ({"down": {"n1", "n2", "n3"}}, [("dead_peer", "n1"), ("dead_peer", "n2"), ("dead_peer", "n3")]),
        ({"uplinks": {"n1"}}, [("uplink", "n1")]),
        ({"uplinks": {"n1", "n2"}}, [("uplink", "n1"), ("uplink", "n2")]),
        ({"uplinks": {"n1", "n2", "n3"}}, [("shared_fabric", None)]),
        ({"uplinks": {"n1"}, "npus": dead(5)}, [("uplink", "n1"), ("dead_npu", "n1", 5)]),
        ({"planes": {3}}, [("shared_fabric", None, 3)]),
        ({"planes": {3}, "silent": {"n1"}}, [("shared_fabric", None, 3), ("silent", "n1")]),
        ({"npus": dead(5), "silent": {"n1"}}, [("dead_npu", "n1", 5), ("silent", "n1")]),
        ({"npus": dead(5), "absent": {("n1", 5)}}, [("dead_npu", "n1", 5)]),
        ({"paths": {(("n1", 3), ("n2", 3)): 50}}, [("path", "n1", 3)]),
    ],
)
def test_patterns_that_take_a_mesh(faults, expected):
    assert found(Pod("mesh").run(1).run(4, **faults)) == expected


def test_two_nodes_that_cannot_reach_each_other_blame_neither():
    assert found(Pod("mesh", 2).run(3, uplinks={"n1"})) == [("shared_fabric", None)]


def test_a_dead_card_on_a_small_node_is_not_the_nodes_fault():
    assert found(Pod("mesh", npus=6).run(3, npus=dead(2, 3))) == [("dead_npu", "n1", 2, 3)]


@pytest.mark.parametrize("npus", [(3, 5), (1, 5, 9, 13)])
def test_a_ring_that_two_explanations_fit_blames_nobody(npus):
    (finding,) = verdict(Pod("ring").run(3, npus=dead(*npus))).findings

    assert finding.kind == "path"
    assert "more than one set of causes" in finding.evidence


def test_an_npu_whose_partners_are_both_in_doubt_is_not_blamed():
    expected = [("dead_npu", "n1", 0), ("dead_npu", "n1", 8), ("path", "n1", 2, 4, 6)]

    assert found(Pod("ring").run(3, npus=dead(0, 4, 8))) == expected
    assert found(Pod("ring").run(3, npus=dead(0, 2, 6, 8))) == expected


def test_an_npu_between_two_dead_ones_is_neither_blamed_nor_clean():
    clean = verdict(Pod("ring").run(3, npus=dead(1, 5))).nodes["n1"].clean

    assert [npu for npu, rounds in clean.items() if rounds < 3] == [1, 3, 5]


def test_a_ring_npu_that_reports_nothing_is_given_the_time_of_a_reset():
    pod = Pod("ring").run(1).run(5, npus=dead(5), absent={("n1", 5)})
    assert found(pod) == [("dead_npu?", "n1", 5)]

    assert found(pod.run(1, pod.states[-1])) == [("dead_npu", "n1", 5)]


@both
def test_a_fault_is_confirmed_in_its_third_round(generation):
    pod = Pod(generation).run(3).run(2, npus=dead(5))
    assert found(pod) == [("dead_npu?", "n1", 5)]
    assert found(pod, rounds=2) == [("dead_npu", "n1", 5)]

    assert found(pod.run(1, npus=dead(5))) == [("dead_npu", "n1", 5)]


def test_a_second_die_that_has_just_failed_does_not_unconfirm_the_first():
    pod = Pod("ring").run(3, npus=dead(4)).run(1, npus=dead(4, 5))

    assert found(pod) == [("dead_npu", "n1", 4), ("dead_npu?", "n1", 5)]


def test_a_restarted_task_begins_the_count_again():
    pod = Pod("ring").run(3, npus=dead(5)).run(1, npus=dead(5), restarted={("n1", 5)}).run(2, npus=dead(5))

    assert found(pod) == [("dead_npu?", "n1", 5)]


def test_rounds_from_before_an_outage_confirm_nothing():
    pod = Pod("ring", 1).run(2, npus=dead(5, node="n0")).run(100, silent={"n0"}).run(1, npus=dead(5, node="n0"))

    assert found(pod) == [("dead_npu?", "n0", 5)]


@both
@pytest.mark.parametrize("gap", ["absent", "unsampled", "restarted"])
def test_what_was_not_measured_is_not_clean(generation, gap):
    pod = Pod(generation).run(3).run(1, **{gap: {("n1", 5)}})
    assert verdict(pod).nodes["n1"].clean[5] == 0

    nodes = verdict(pod.run(2)).nodes
    assert (nodes["n1"].clean[5], nodes["n1"].clean[6]) == (2, 6)


def test_a_failure_in_an_unfinished_round_holds_back_a_recovery():
    log = Pod("ring", 1).run(3).run(1, npus=dead(5, node="n0")).log("n0")

    result = judge({"n0": read_log("n0", log[:-30])}, None)

    assert result.findings == ()
    assert (result.nodes["n0"].clean[5], result.nodes["n0"].clean[0]) == (0, 3)


def test_anothers_fault_leaves_an_npu_clean_and_a_path_or_stray_loss_does_not():
    paths = {(("n0", 0), ("n0", 1)): 100, (("n0", 2), ("n0", 3)): 1}
    nodes = verdict(Pod("mesh").run(1).run(4, npus=dead(5), down={"n2"}, paths=paths)).nodes

    assert [npu for npu, rounds in nodes["n0"].clean.items() if rounds < 4] == [0, 1, 2, 3]
    assert nodes["n0"].lossy == (0, 1, 2, 3)
    assert set(nodes["n2"].clean.values()) == {0}


@both
def test_an_npu_that_fails_again_is_flapping_and_its_partners_are_not(generation):
    pod = Pod(generation).run(1, npus=dead(5)).run(1)
    assert verdict(pod).nodes["n1"].flapping == ()

    assert verdict(pod.run(1, npus=dead(5))).nodes["n1"].flapping == ()  # two blips
    assert verdict(pod.run(2, npus=dead(5))).nodes["n1"].flapping == (5,)


@both
def test_results_that_are_all_old_are_no_present_fault(generation):
    pod = Pod(generation, 2).run(3, npus=dead(5))

    result = verdict(pod, now=pod.now + timedelta(minutes=5), interval=1)

    assert [(each.kind, each.node) for each in result.findings] == [("silent", "n0"), ("silent", "n1")]
    assert all(node.stale and not any(node.clean.values()) for node in result.nodes.values())
    assert found(pod, now=pod.now + timedelta(minutes=5), interval=60) == [("dead_npu", "n1", 5)]


def test_a_local_time_in_the_future_is_not_taken_for_fresh():
    pod = Pod("ring", 1, zone=8).run(3)

    assert found(pod, now=pod.now) == [("silent", "n0")]


@pytest.mark.parametrize(("ready", "kind"), [(True, "silent"), (False, "dead_peer")])
@pytest.mark.parametrize("without", [(), ("n1",)])
def test_readiness_tells_a_dead_node_from_a_dead_noded(ready, kind, without):
    pod = Pod("ring").run(1).run(4, down={"n1"})

    assert found(pod, without=without, now=pod.now, ready={"n1": ready}) == [(kind, "n1")]


@both
def test_a_log_that_was_not_copied_is_not_measured(generation):
    result = verdict(Pod(generation).run(3), without={"n1"})

    assert result.findings == ()
    assert "n1: no complete round of results." in result.not_measured


def test_a_log_that_was_not_copied_is_a_dead_peer_when_probes_into_the_node_fail():
    assert found(Pod("mesh").run(3, down={"n1"}), without={"n1"}) == [("dead_peer", "n1")]


def test_one_log_that_reaches_nobody_blames_its_own_uplink():
    assert found(Pod("mesh").run(3, uplinks={"n0"}), without={"n1", "n2", "n3"}) == [("uplink", "n0")]


def test_a_dead_peer_is_not_an_uplink_while_its_log_is_not_yet_stale():
    pod = Pod("mesh", spacing=0.1).run(4).run(3, down={"n1"})

    assert found(pod, now=pod.now, interval=1) == [("dead_peer", "n1")]


def test_csvs_are_aged_by_their_own_pace_when_nothing_states_the_interval():
    pod = Pod("ring", spacing=300).run(2).run(1, silent={"n1"})

    def silent():
        return [each.node for each in judge({n: read_csv(n, pod.csv(n)) for n in pod.servers}, None).findings]

    assert silent() == []
    pod.run(3, silent={"n1"})
    assert silent() == ["n1"]
