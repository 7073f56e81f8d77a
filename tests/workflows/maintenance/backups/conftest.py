from tests.activities.notify.conftest import inbox as inbox
from tests.cli.conftest import shell as shell
from tests.workflows.maintenance.nodes.conftest import node as node
from tests.workflows.maintenance.nodes.conftest import serve as serve
from tests.workflows.maintenance.nodes.conftest import vm as vm
from tests.workflows.system.intake.conftest import site as site
