"""Several faults at once, at random: no innocent is blamed, and what the probes can identify is found."""

from itertools import combinations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleetmend.diagnosis.pingmesh.csv_results import read_csv
from fleetmend.diagnosis.pingmesh.judging import judge
from fleetmend.diagnosis.pingmesh.logs import read_log
from fleetmend.diagnosis.pingmesh.topology import parse_topology
from tests.diagnosis.pingmesh.writing import Pod, State

LASTING = 7
NODE_FAULTS = {"fabrics": "node_fabric", "uplinks": "uplink", "down": "dead_peer", "silent": "silent"}
seeded = settings(max_examples=50, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


@st.composite
def planted(draw):
    """Two nodes may have faults of their own, so at least two are left to judge them by."""
    pod = Pod(draw(st.sampled_from(["ring", "mesh"])), draw(st.integers(4, 5)), seed=draw(st.integers(0, 9)))
    nodes, numbers, state = list(pod.servers), st.integers(0, 15), State()
    for node in draw(st.sets(st.sampled_from(nodes), max_size=2)):
        getattr(state, draw(st.sampled_from(list(NODE_FAULTS)))).add(node)
    for node in nodes:
        bad = draw(st.dictionaries(numbers, st.just(100) | st.integers(5, 95), max_size=4))
        state.npus |= {(node, npu): lost for npu, lost in bad.items()}
        state.absent |= {(node, npu) for npu, lost in bad.items() if lost == 100 and draw(st.booleans())}
        if not bad:
            npu = draw(numbers)
            if draw(st.booleans()):
                state.paths[(node, npu), (node, (npu + 2) % 16)] = draw(st.integers(1, 100))
            else:
                draw(st.sampled_from([state.absent, state.unsampled])).add((node, npu))
    if pod.mesh and not state.uplinks:
        state.planes = draw(st.sets(numbers, max_size=1))
    return pod, state


def judged(pod, *, csv=False, topology=True):
    results = {node: read_csv(node, pod.csv(node)) if csv else read_log(node, pod.log(node)) for node in pod.servers}
    return judge(results, parse_topology(pod.topology()) if topology else None)


def blamed(verdict):
    findings = [each for each in verdict.findings if each.kind in ("dead_npu", "degraded_npu")]
    return {(each.node, npu): each for each in findings for npu in each.npus}


def identifiable(pod, state):
    troubled = state.fabrics | state.down | state.silent
    for node, npu in state.npus:
        twins = sum(number == npu for _, number in state.npus)
        neighbours = {(node, (npu + step) % 16) for step in (-4, -2, 2, 4)}
        if node not in troubled and twins == 1 and (pod.mesh or not neighbours & state.npus.keys()):
            yield node, npu


@pytest.mark.slow
@seeded
@given(planted(), st.booleans(), st.booleans())
def test_lasting_faults_are_found_and_no_innocent_is_blamed(plant, csv, topology):
    pod, state = plant

    verdict = judged(pod.run(1).run(LASTING, state), csv=csv and not pod.mesh, topology=topology)

    npus = blamed(verdict)
    assert npus.keys() <= state.npus.keys()
    for npu in identifiable(pod, state):
        assert npus[npu].confirmed
        assert (npus[npu].kind == "dead_npu") == (state.npus[npu] == 100)
    expected = {(kind, node) for name, kind in NODE_FAULTS.items() for node in getattr(state, name)}
    if not pod.mesh:
        expected = {(kind.replace("dead_peer", "silent"), node) for kind, node in expected if kind != "uplink"}
    assert {(each.kind, each.node) for each in verdict.findings if each.kind in NODE_FAULTS.values()} == expected
    for node, npu in state.npus.keys() | state.absent | state.unsampled:
        assert not verdict.nodes[node].clean.get(npu)


@seeded
@given(planted(), st.integers(1, 4))
def test_no_innocent_is_blamed_while_the_faults_are_young(plant, rounds):
    pod, state = plant

    verdict = judged(pod.run(3).run(rounds, state))

    assert blamed(verdict).keys() <= state.npus.keys()
    drained = {each.node for each in verdict.findings if each.kind in ("node_fabric", "uplink") and each.confirmed}
    assert drained <= state.fabrics | state.uplinks


def test_no_set_of_dead_npus_in_a_ring_frames_another():
    # A ring looks the same from each of its NPUs, so one of the dead can be 0.
    for others in (others for count in range(8) for others in combinations(range(2, 16, 2), count)):
        dead = [("n0", npu) for npu in (0, *others)]
        for absent in (absent for count in range(len(dead) + 1) for absent in combinations(dead, count)):
            pod = Pod("ring", 1).run(1, npus=dict.fromkeys(dead, 100), absent=set(absent))

            assert blamed(judged(pod)).keys() <= set(dead), (dead, absent)
