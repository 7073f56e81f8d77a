"""Faults of NICo's hosts and NVLink domains."""

from datetime import UTC, datetime
from functools import partial

from fleetmend import NicoRelease, NicoRepair, NvlinkCheck
from tests.chaos.stories.subject import AFTER_ANY_RESEND, SOON, Subject

HEALTHY, UNHEALTHY = 1, 4


def release(site, name, block=None):
    host = site.nico.add_domain(hosts=1).hosts[0]
    instance = site.nico.assign(host)
    if block:
        site.nico.block(block, host)
        site.nico.release(instance)

    def pass_validation():
        site.nico.unblock("validation", host)
        if host.state.startswith("Failed"):
            host.add_validation()
            host.set_state("Ready")

    cure = {
        "dpu": ("power-off", AFTER_ANY_RESEND, partial(site.nico.unblock, "dpu", host)),
        "validation": ("validate", AFTER_ANY_RESEND, pass_validation),
        "nvlink_detach": ("hold", SOON, partial(site.nico.unblock, "nvlink_detach", host)),
    }.get(block)
    request = NicoRelease(target=host.id, pool="site", start_release=block is None)
    return Subject(
        request=request, key=host.id, aliases=(host.id, instance.id), hosts=(host,), cure=cure, never_waits=True
    )


def faulty(site, name):
    host = site.nico.add_host()
    request = NicoRepair(target=host.id, pool="site", evidence_at=datetime.now(UTC))
    return Subject(request=request, key=host.id, aliases=(host.id,), hosts=(host,), hold_is_a_cordon=True)


def partition(site, name):
    domain = site.nico.add_domain(hosts=2)
    domain.default.health = UNHEALTHY
    return Subject(
        request=NvlinkCheck(target=domain.uuid, pool="site"),
        key=domain.uuid,
        aliases=tuple(host.id for host in domain.hosts),
        hosts=tuple(domain.hosts),
        cure=("hold", SOON, partial(setattr, domain.default, "health", HEALTHY)),
    )
