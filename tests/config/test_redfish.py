import pytest
from pydantic import ValidationError

from fleetmend.config.policy import pools_for
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError


def config(machines, **keys):
    redfish = {"user": "root", "password_file": "/etc/bmc", "machines": machines}
    return Config.model_validate({"pools": {"metal": {"redfish": redfish}}} | keys)


@pytest.mark.parametrize(
    "typed", ["10.0.0.5", " https://10.0.0.5/ ", "HTTPS://10.0.0.5:443/redfish/v1/", "10.0.0.5/redfish/v1/Systems"]
)
def test_address_as_people_write_it_is_one_bmc(typed):
    assert config({"gpu-1": typed}).pools["metal"].redfish.machines["gpu-1"].url == "https://10.0.0.5"
    with pytest.raises(ValidationError, match="have the same BMC"):
        config({"gpu-1": typed, "gpu-2": "https://10.0.0.5"})


@pytest.mark.parametrize(
    ("machines", "keys", "said"),
    [
        ({}, {}, "machines is missing"),
        ({"gpu-1": "http://10.0.0.5"}, {}, "expected https"),
        ({"gpu-1": "https://root:pw@10.0.0.5"}, {}, "no password"),
        ({"gpu-1": "10.0.0.5/redfish/v1/Systems/1", "gpu-2": "10.0.0.5"}, {}, "the same BMC"),
        ({"gpu-1": "10.0.0.5", "gpu-2": {"url": "10.0.0.5", "serial": "X1"}}, {}, "the same BMC"),
        ({"gpu-[1-4]": "10.0.0.5"}, {}, "not one node's name"),
        ({"gpu-1": "10.0.0.5", "GPU-1": "10.0.0.6"}, {}, "letter case"),
        ({"gpu-1": {"url": "10.0.0.5", "fingerprint": "ab:cd"}}, {}, "64 hexadecimal"),
        ({"gpu-1": "10.0.0.5"}, {"speedup": 10}, "beyond loopback"),
    ],
)
def test_mistake_is_named(machines, keys, said):
    with pytest.raises(ValidationError, match=said):
        config(machines, **keys)


@pytest.mark.parametrize("typed", ["GPU_1", "gpu_1.example.com", "gpu_1.example.com.", "pools/metal/machines/gpu_1"])
def test_machine_is_found_by_any_of_its_names(typed):
    settings = config({"Gpu_1": "10.0.0.5", "gpu_10": "10.0.0.6"}).pools["metal"].redfish

    assert settings.named("metal", typed) == ["Gpu_1"]


def test_googles_runbook_says_that_a_listed_machine_is_bare_metal():
    both = config({"gpu-1": "10.0.0.5"}).model_dump(exclude_unset=True)
    both = Config.model_validate(both | {"pools": both["pools"] | {"vms": {"gce": {"project": "a-project"}}}})

    with pytest.raises(ConfigError, match="triage-gpu-fault"):
        pools_for(both, None, "gpu-1", provider="gce")
    assert [pools_for(both, *asked, provider="gce") for asked in (("vms", "gpu-1"), (None, "gpu-2"))] == [["vms"]] * 2
