import pytest

from fleetmend.simulator.ascend import AscendSite

pytestmark = pytest.mark.slow


def test_pingmesh_demo_isolates_resets_and_recovers_one_npu(shell):
    demo = shell.run("demo", "pingmesh", "--json")

    seen = demo.json["details"]["demo"]
    assert (demo.code, demo.json["reason"]) == (0, "npu_recovered")
    assert (seen["isolated"], seen["resets"], seen["left_isolated"]) == ({"cedar-03": [5]}, [5], 0)


def test_sweep_with_no_other_worker_sees_its_nodes_runs_through(shell, fleet, cluster, tmp_path):
    with AscendSite(cluster, tmp_path / "ascend", recover_after=0.3) as site:
        site.add_super_pod("0", ["cedar-01", "cedar-02"], npus=8)
        site["cedar-02"].break_npu(5)
        shell.configure(fleet, pools={"atlas": site.pool_config()})

        sweep = shell.start("run", "repair-pingmesh-fault", "super-pod-0", "--json")
        sweep.says("Isolated on cedar-02: NPU 5. cedar-02 is not cordoned.")
        site["cedar-02"].mend()

        (run,) = sweep.wait().json["details"]["runs"]
        assert (sweep.code, run["node"], run["reason"], site.isolated()) == (0, "cedar-02", "npu_recovered", {})
