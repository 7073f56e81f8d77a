"""Recording the histories of repair-pingmesh-fault."""

from pathlib import Path

from fleetmend import ReleaseRequest
from fleetmend.simulator import Fleet
from fleetmend.simulator.ascend import AscendSite
from fleetmend.simulator.cluster import Cluster
from tests.drill import SPEEDUP, Drill
from tests.workflows.runbooks.pingmesh.runs import Ward

# name: the reason that the run ends with
BRANCHES = {
    "pingmesh-npu": "npu_recovered",
    "pingmesh-reset": "npu_recovered",
    "pingmesh-node": "node_recovered",
    "pingmesh-shared": "shared_fault",
    "pingmesh-release": "released",
}


async def record(connection, root, name):
    root = Path(root)
    with (
        Fleet(root / "fleet", speedup=SPEEDUP) as fleet,
        Cluster(root / "cluster") as cluster,
        AscendSite(cluster, root / "site", recover_after=0.3) as site,
    ):
        ward = Ward(Drill(connection, fleet), site)
        await ward.serve(ascend={"reset_command": site.reset_command} if name == "pingmesh-reset" else {})
        result = await play(ward, ward.build("mesh" if name == "pingmesh-shared" else "ring", nodes=4)[0], name)
        assert result.reason == BRANCHES[name]
        await ward.drill.stop_worker()
    return await ward.drill.history(result.run_id)


async def play(ward, node, name):
    drill = ward.drill
    if name == "pingmesh-shared":
        ward.fabric.break_plane()
        ward.site.play(4)
        return await ward.run("0")
    node.break_fabric() if name == "pingmesh-node" else node.break_npu(5, until_reset=True)
    run_id = await ward.start(node)
    if name == "pingmesh-reset":
        await drill.reaches(run_id, "awaiting_approval")
        await drill.client.approve(run_id, by="ops")
        return await drill.result(run_id)
    await drill.reaches(run_id, "watching")
    if name == "pingmesh-release":
        await drill.client.cancel(run_id, by="ops")
        await drill.result(run_id)
    node.mend()
    ward.site.play(4)
    return await (drill.client.run(ReleaseRequest(target=node.name)) if "release" in name else drill.result(run_id))
