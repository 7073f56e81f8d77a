from fleetmend import FaultReport


async def test_vm_is_found_by_each_spelling_and_only_where_that_says(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    await drill.serve()
    page = "https://console.cloud.google.com/compute/instancesDetail/zones/{}/instances/gpu-1?project={}"

    async def plan(target):
        return await drill.client.run(FaultReport(target=target, mode="observe"))

    for target in (
        f"gpu-1.{vm.zone}.c.{vm.project}.internal",
        f"gpu-1.c.{vm.project}.internal",
        "node/gpu-1",
        page.format(vm.zone, vm.project),
    ):
        result = await plan(target)
        assert (result.outcome, result.target) == ("planned", vm.path)
    for target in (f"gpu-1.asia-east1-a.c.{vm.project}.internal", "gpu-1.c.other.internal", page.format(vm.zone, "o")):
        assert (await plan(target)).reason in ("vm_not_found", "not_in_a_pool")
