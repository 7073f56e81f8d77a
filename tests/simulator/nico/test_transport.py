import json
import os
import uuid
from pathlib import Path

import httpx
import pytest
import yaml
from click.testing import CliRunner
from google.protobuf import descriptor_pb2, descriptor_pool, duration_pb2, empty_pb2, message_factory, timestamp_pb2
from google.protobuf.unknown_fields import UnknownFieldSet

from fleetmend.config.settings import Config
from fleetmend.nico_schema import METHODS
from fleetmend.simulator.nico import NicoSite, machine_id
from fleetmend.simulator.nico.host import FAILING
from fleetmend.simulator.nico.server import HANDLERS
from fleetmend.vendor_cli.simulate import simulate
from tests.simulator.nico.conftest import RECONFIG, Code, both_layouts, connected, refused


@pytest.mark.parametrize("tls", [True, False])
def test_pool_config_is_valid_and_reaches_the_site(tmp_path, tls):
    with NicoSite(tmp_path, tls=tls, rest=True, nmxm=True) as site, connected(site) as api:
        host = site.add_host()
        Config.model_validate({"pools": {"site": site.pool_config()}})
        assert [each.id for each in api("FindMachineIds").machine_ids] == [host.id]
        assert site.cli_environment()["API_URL"].endswith(site.address)


def test_every_method_of_the_schema_is_served():
    assert set(HANDLERS) == set(METHODS)


def test_certificate_that_is_no_admins_may_only_ask_the_version(site):
    with connected(site, "non_admin") as api:
        assert api("Version").build_version
        with refused(Code.PERMISSION_DENIED, "403"):
            api("FindMachineIds")


@pytest.mark.parametrize("certificate", ["expired", "untrusted"])
def test_bad_client_certificate_fails_the_handshake(site, certificate):
    with connected(site, certificate) as api, refused(Code.UNAVAILABLE):
        api("Version")


def test_expired_server_certificate_fails_the_handshake(site):
    site.expire_server_certificate()
    with connected(site) as api, refused(Code.UNAVAILABLE, "CERTIFICATE_VERIFY_FAILED"):
        api("Version")


def test_batches_are_limited_and_unknown_ids_are_left_out(site, api):
    host = site.add_host()
    with refused(Code.INVALID_ARGUMENT, "at least one ID"):
        api("FindMachinesByIds")
    with refused(Code.INVALID_ARGUMENT, "no more than 100 IDs"):
        api("FindMachinesByIds", machine_ids=[{"id": host.id}] * 101)
    with refused(Code.INTERNAL, "failed to decode"):
        api("FindMachinesByIds", machine_ids=[{"id": "gpu-1"}])
    assert len(api("FindMachinesByIds", machine_ids=[{"id": machine_id()}, {"id": host.id}]).machines) == 1
    assert not api("FindInstancesByIds", instance_ids=[{"value": str(uuid.uuid4())}]).instances
    with refused(Code.NOT_FOUND, "machine not found: fm100h"):
        api("ListMachineHealthReports", id=machine_id())


@both_layouts
def test_each_layout_fills_only_its_own_fields(site, api):
    machine = api.machine(site.add_host())
    newer = site.layout == "newer"
    assert (len(machine.status.discovery_info.gpus), len(machine.discovery_info.gpus)) == ((4, 0) if newer else (0, 4))
    assert machine.HasField("ib_status") is not newer


def test_cached_reply_follows_every_change(site, api):
    host = site.add_domain(1).hosts[0]
    changes = [
        lambda: host.set_state("Unheard/Of", "some text"),
        lambda: host.add_report("someone", "Odd"),
        lambda: host.dpu.add_report("forge-dpu-agent", "BgpStats"),
        lambda: host.add_pkey(),
        lambda: host.set_port(active=False),
        lambda: setattr(host, "has_nvlink_info", False),
        lambda: site.block("ufm", keys="unknown"),
        lambda: site.unblock("ufm"),
    ]
    for change in changes:
        before = api.machine(host)
        change()
        assert api.machine(host) != before


def test_rest_releases_only_for_the_tenant_with_its_token(site):
    instance = site.assign(site.add_host())
    token = {"Authorization": f"Bearer {site.rest_token_file.read_text()}"}

    def delete(org, headers):
        return httpx.delete(f"{site.url}/v2/org/{org}/nico/instance/{instance.id}", headers=headers).status_code

    assert (delete("acme", {}), delete("other", token), instance.released) == (401, 403, False)
    assert (delete("acme", token), instance.released) == (202, True)


def test_nmxm_lists_partitions_and_gpus_for_its_user(site):
    domain, other = site.add_domain(1), site.add_domain(1)
    domain.add_partition(domain.hosts, health=2)
    auth = site.pool_config()["nico"]["nmxm"]["user"], site.nmxm_password_file.read_text()

    assert httpx.get(f"{site.url}/nmx/v1/partitions").status_code == 401
    partitions = httpx.get(f"{site.url}/nmx/v1/partitions", auth=auth).json()
    gpus = httpx.get(f"{site.url}/nmx/v1/gpus", params={"domain": other.uuid}, auth=auth).json()
    assert [partition["Health"] for partition in partitions] == ["DEGRADED_BANDWIDTH", "HEALTHY"]
    assert [gpu["ID"] for gpu in gpus] == partitions[1]["Members"]


def test_switches_take_turns_and_only_a_dropped_reply_has_an_effect(site, api):
    host, seen = site.add_host(), []
    site.fail("AdminPowerControl", "INTERNAL")
    site.drop_request_to("AdminPowerControl")
    site.drop_reply_to("AdminPowerControl")
    site.on_request("AdminPowerControl", lambda: seen.append(host.power_cycles), after_effect=False, times=None)

    for code in (Code.INTERNAL, Code.UNAVAILABLE, Code.UNAVAILABLE):
        with refused(code):
            api("AdminPowerControl", machine_id=host.id, action="ForceRestart")

    assert (seen, host.power_cycles) == ([0, 0, 0], 1)
    assert [write.request.machine_id for write in site.writes()] == [host.id] * 3


def test_method_that_is_not_served_counts_as_a_write(site, api):
    api("FindMachineIds")
    with refused(Code.PERMISSION_DENIED):
        api.raw("AdminForceDeleteMachine")
    assert [write.method for write in site.writes()] == ["AdminForceDeleteMachine"]


def test_padded_replies_of_a_large_site_outgrow_grpcs_default_limit(site, api):
    site.world.padded = True
    ids = [{"id": host.id} for host in site.add_hosts(5000)]
    assert len(api("FindMachineIds").machine_ids) == 5000
    assert api("FindMachinesByIds", machine_ids=ids[:25]).ByteSize() > 25 * 46_000
    with refused(Code.RESOURCE_EXHAUSTED):
        api("FindMachinesByIds", machine_ids=ids[:100])


def test_simulate_adds_the_site_to_its_config_only_while_it_serves_one(tmp_path, monkeypatch):
    seen = []

    def look(forever, **_):
        forever.close()
        seen.append(Config.model_validate(yaml.safe_load((tmp_path / "fleetmend.yaml").read_text())).pools)
        return 0

    monkeypatch.setattr("fleetmend.vendor_cli.simulate.run_to_end", look)
    arguments = ["--dir", str(tmp_path), "--port", "0"]
    with_site, without = (CliRunner().invoke(simulate, arguments + more) for more in (["--nico"], []))

    assert with_site.exception is None
    assert "fleetmend run clean-up-nico-release fm100h" in with_site.output
    assert "NICo" not in without.output
    assert [sorted(pools) for pools in seen] == [["sim", "site"], ["sim"]]


def contract_classes(contract):
    """Classes made from NICo's own names and numbers, with no help from our schema."""
    names = {name: name.replace(".", "_") for name in (*contract["messages"], *contract["enums"])}
    pool, file = descriptor_pool.DescriptorPool(), descriptor_pb2.FileDescriptorProto(name="contract")
    for standard in (duration_pb2, empty_pb2, timestamp_pb2):
        file.dependency.append(pool.AddSerializedFile(standard.DESCRIPTOR.serialized_pb).name)
    for name, enum in contract["enums"].items():
        values = [{"name": f"{names[name]}_{key}", "number": number} for key, number in enum["values"].items()]
        file.enum_type.add(name=names[name], value=values)
    for name, described in contract["messages"].items():
        fields = file.message_type.add(name=names[name]).field
        for field in described["fields"]:
            kind, scalar = field["type"], field["kind"] == "scalar"
            fields.add(
                name=field["name"],
                number=field["number"],
                label="LABEL_REPEATED" if field["label"] == "repeated" else "LABEL_OPTIONAL",
                type=f"TYPE_{(kind if scalar else field['kind']).upper()}",
                type_name=None if scalar else f".{names.get(kind, kind)}",
            )
    pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(names.get(name, name)))


def assert_fully_understood(reply):
    assert not len(UnknownFieldSet(reply))
    for field, value in reply.ListFields():
        if field.message_type:
            for each in value if field.is_repeated else [value]:
                assert_fully_understood(each)


@both_layouts
@pytest.mark.skipif("FLEETMEND_REFERENCE_DATA" not in os.environ, reason="needs NICo's contract")
def test_replies_decode_with_nicos_own_contract(site, api):
    contract = json.loads((Path(os.environ["FLEETMEND_REFERENCE_DATA"]) / "nico-grpc-contract.json").read_text())
    class_of = contract_classes(contract)

    def call(method, **fields):
        types = contract["methods"][method]
        raw = api.raw(method, class_of(types["request"])(**fields).SerializeToString())
        reply = class_of(types["response"]).FromString(raw)
        assert raw
        assert_fully_understood(reply)
        return reply

    host = site.add_domain(1).hosts[0]
    site.assign(host)
    site.add_allocation()
    host.add_validation(FAILING)
    host.set_state(RECONFIG, "waiting", above_sla=True)
    for ids, records in {
        "FindInstanceIds": "FindInstancesByIds",
        "FindComputeAllocationIds": "FindComputeAllocationsByIds",
        "FindInstanceTypeIds": "FindInstanceTypesByIds",
        "FindIBPartitionIds": "FindIBPartitionsByIds",
        "FindNVLinkPartitionIds": "FindNVLinkPartitionsByIds",
        "FindNVLinkLogicalPartitionIds": "FindNVLinkLogicalPartitionsByIds",
    }.items():
        ((field, found),) = call(ids).ListFields()
        call(records, **{field.name: found})
    call("ListMachineHealthReports", id=host.id)
    call("ListNvlinkNmxcEndpoints")
    call("GetMachineValidationResults", machine_id={"id": host.id})
    call("GetMachineValidationRuns", machine_id={"id": host.id})
    machine, dpu = call("FindMachinesByIds", machine_ids=call("FindMachineIds", include_dpus=True).machine_ids).machines
    observed = machine.status.infiniband if site.layout == "newer" else machine.ib_status
    assert list(observed.ib_interfaces[0].associated_pkeys.items) == ["0x2a"]
    assert (machine.state, machine.state_sla.sla.seconds, dpu.id.id) == (RECONFIG, 1800, host.dpu.id)
