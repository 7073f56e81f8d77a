import pytest
from google.auth import exceptions
from google.auth.compute_engine import Credentials
from google.cloud import compute_v1

from fleetmend.activities.errors import Transient
from fleetmend.activities.providers.gce.digests import operation_from
from fleetmend.activities.providers.gce.errors import translate
from fleetmend.diagnosis.gce.google_errors import ALLOWANCE, meaning_of


def test_metadata_server_that_is_away_for_a_moment_is_not_bad_credentials(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # the library's own backoff

    def refuse(**_):
        raise exceptions.TransportError("refused")

    with pytest.raises(exceptions.RefreshError) as failure:
        Credentials().refresh(refuse)

    assert isinstance(translate(failure.value, "read", writes=True), Transient)


def test_token_is_found_in_an_operations_error_details():
    error = {"errors": [{"code": "FAILED", "error_details": [{"error_info": {"reason": "RATE_LIMIT_EXCEEDED"}}]}]}

    assert meaning_of(operation_from(compute_v1.Operation(name="op", status="DONE", error=error)).error) is ALLOWANCE
