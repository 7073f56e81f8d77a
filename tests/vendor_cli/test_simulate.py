from fleetmend.config.loading import load_config
from fleetmend.vendor_cli.simulate import write_config


def test_routes_of_the_metal_pool_come_and_go_with_it(fleet):
    redfish = {"user": "ops", "password_file": str(fleet.root / "metal/password"), "machines": {"a-1": "127.0.0.1:1"}}

    with_it = load_config(write_config(fleet, metal={"redfish": redfish}))
    without = load_config(write_config(fleet))

    assert [[route.pool for route in each.routes] for each in (with_it, without)] == [
        ["metal", "metal", "sim"],
        ["sim"],
    ]
