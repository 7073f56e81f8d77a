"""The small site that `fleetmend simulate --nico` serves."""

from fleetmend.simulator.nico.host import FAILING
from fleetmend.simulator.nico.site import NicoSite
from fleetmend.simulator.nico.states import FAILED_VALIDATION


def populate(site: NicoSite) -> dict[str, str]:
    """Adds eight hosts, and gives the id of each trouble's machine with a line about it."""
    domain = site.add_domain(hosts=0)
    hosts = site.add_hosts(6, domain=domain)
    training, releasing = hosts[:2], hosts[2]
    site.add_allocation("acme", count=3)
    for host in training:
        site.assign(host, "acme")
    partition = domain.add_partition(training, mode=1, health=3, tenant="acme")
    partition.park(training[0], 1)

    instance = site.assign(releasing, "globex")
    site.block("dpu", releasing, mended_by_power_cycle=True)
    site.release(instance)

    failed, unplugged = site.add_host(FAILED_VALIDATION), site.add_host()
    failed.add_validation(FAILING)
    unplugged.set_port(0, active=False)
    return {
        releasing.id: "its release will wait for a dead DPU",
        failed.id: "failed validation",
        unplugged.id: "an InfiniBand port is down",
        training[0].id: "a GPU is parked in a degraded NVLink partition",
    }
