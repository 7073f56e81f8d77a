import subprocess
import sys

import pytest

PROGRAM = """
import sys
from fleetmend.activities.providers.gce.library import service

client = service("instances").InstancesClient
assert "google.cloud.compute_v1.services.disks" not in sys.modules

import google.cloud.compute_v1
from google.cloud.compute_v1 import DisksClient

assert google.cloud.compute_v1.InstancesClient is client
assert service("disks").DisksClient is DisksClient
assert not hasattr(google.cloud.compute_v1, "NoSuchClient")
"""


@pytest.mark.slow
def test_only_the_services_in_use_are_loaded_and_a_sites_own_code_still_gets_the_others():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
