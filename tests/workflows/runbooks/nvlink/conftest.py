from tests.activities.providers.nico.conftest import either_site as either_site
from tests.activities.providers.nico.conftest import site as site
from tests.workflows.runbooks.nico.conftest import serve_site as serve_site
