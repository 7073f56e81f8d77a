"""A target is read again at each step on its way, so it must mean the same each time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetmend.contracts.targets import VmName, machine_target, node_target, one_spelling, several_vms, vm_target
from tests.damage import damages, seeded

CONSOLE = "https://console.cloud.google.com"
FORMS = (
    "projects/{project}/zones/{zone}/instances/{name}",
    "https://www.googleapis.com/compute/v1/projects/{project}/zones/{zone}/instances/{name}",
    "//compute.googleapis.com/projects/{project}/zones/{zone}/instances/{name}/",
    "gce://{project}/{zone}/{name}",
    "node/{name}.{zone}.c.{domain}.internal.",
    CONSOLE + "/compute/instancesDetail/zones/{zone}/instances/{name}?project={project}#top",
)
vms = st.builds(
    VmName,
    name=st.sampled_from(["gpu-1", "c", "node", "internal", "zones", "a" * 63, "9" * 19]),
    project=st.sampled_from(["my-proj", "projects", "internal", "example.com:my-proj"]),
    zone=st.sampled_from(["us-east1-b", "europe-west4-ai1a"]),
)


def spelled(vm, form):
    return form.format(**dict(vm), domain=".".join(reversed(vm.project.split(":"))))


@seeded
@given(vms, st.sampled_from(FORMS), st.sampled_from([str.lower, str.upper]), st.sampled_from([",", ", ", "\r\n"]))
def test_every_spelling_names_the_same_vm(vm, form, case, between):
    typed = case(spelled(vm, form))

    assert VmName.parse(f" {typed}\n") == vm
    assert {one_spelling(read(typed)) for read in (vm_target, machine_target, node_target)} == {str(vm)}
    assert several_vms(f"{typed}{between}{typed}") == [typed, typed]


@seeded
@given(vms, st.sampled_from(FORMS), damages, st.sampled_from([vm_target, machine_target, node_target]))
def test_damaged_target_is_refused_with_advice_or_keeps_its_meaning(vm, form, damage, read):
    try:
        target, refusal = read(damage(spelled(vm, form))), ""
    except ValueError as error:
        target, refusal = None, str(error)

    if refusal:
        assert "does not name a VM" in refusal or "which project" in refusal
    else:
        assert target.isascii()
        assert read(target) == target
        assert read(one_spelling(target)) == one_spelling(target)


@pytest.mark.parametrize("typed", ["gpu-²", "gpu-٣"])
def test_name_that_no_scheduler_allows_is_refused(typed):
    with pytest.raises(ValueError, match="does not name a VM"):
        node_target(typed)


def test_dns_name_whose_zone_is_none_is_not_made_a_path():
    assert one_spelling("gpu-1.1e9.c.my-proj.internal") == "gpu-1.1e9.c.my-proj.internal"
