"""Files other than the config, and ways to give a note, are held to the same limits."""

import pytest
from pydantic import ValidationError

from fleetmend.config.policy import pools_for
from fleetmend.config.settings import Config
from fleetmend.contracts.text import LONGEST_LINE
from fleetmend.simulator.gce.scenario import load_scenario
from fleetmend.vendor_cli.pingmesh.folder import read_folder
from tests.config.test_as_typed import multiplied
from tests.drill import eventually

ENDLESS = {
    "never end": "vms: &v [*v]",
    "nested more than": "vms: " + "[" * 5000 + "]" * 5000,
    "aliases repeat": multiplied("[@, @, @, @, @, @]") + "SuperPodID: *a60",
}


@pytest.mark.parametrize("cause", ENDLESS)
def test_endless_scenario_or_copied_config_map_is_refused(tmp_path, cause):
    (path := tmp_path / "file.yaml").write_text(ENDLESS[cause])

    with pytest.raises(ValueError, match=cause):
        load_scenario(path)
    assert cause in str(read_folder(tmp_path, 3).skipped)


def test_name_with_no_zone_is_looked_for_in_each_pool_of_its_project():
    pools = {name: {"gce": {"project": project}} for name, project in zip("abc", "ppq", strict=True)}

    assert pools_for(Config(pools=pools), None, "gpu-1.c.p.internal") == ["a", "b"]


@pytest.mark.slow
async def test_note_is_kept_whole_up_to_the_limit_and_refused_beyond(drill):
    await drill.serve()
    client, longest = drill.client, "x" * LONGEST_LINE

    for send in (client.approve, client.reject, client.cancel):
        with pytest.raises(ValidationError, match=f"at most {LONGEST_LINE}"):
            await send("any", note=f"{longest}x")
    with pytest.raises(ValidationError, match=f"at most {LONGEST_LINE}"):
        await client.pause(f"{longest}x")
    await client.pause(longest)

    async def pauses():
        return (guard := await client.guard(fresh=True)) and guard.pauses

    await eventually(pauses)
    assert [pause.reason for pause in await client.resume(longest)] == [longest]
