"""A ReFrame test: `reframe -c reframe_ucxdiag.py -r`. Name the site's modules with `-m`."""

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import sanity_function


@rfm.simple_test
class UcxdiagMatrix(rfm.RunOnlyRegressionTest):
    descr = "GPU buffers pass through the site's MPI and UCX"
    valid_systems = ["*"]
    valid_prog_environs = ["*"]
    num_tasks = 2
    num_gpus_per_node = 1
    time_limit = "15m"
    executable = "ucxdiag matrix --preset quick --json report.json"
    keep_files = ["report.json"]

    @sanity_function
    def is_a_go(self) -> object:
        """A run that was not fully tested is a warning too, but no go."""
        return sn.assert_found(r"^(OK|WARNING): go\b", self.stdout, "ucxdiag does not say go")
