"""A ReFrame test that passes when `ucxdiag matrix` exits with 0.

    reframe -c reframe_ucxdiag.py -S baseline=/path/to/baseline.json -r

Name the site's modules with `-m`. Without a baseline, any warning fails the test.
"""

import os
import shlex

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import run_before, sanity_function, variable


@rfm.simple_test
class UcxdiagMatrix(rfm.RunOnlyRegressionTest):
    descr = "GPU buffers pass through the site's MPI and UCX"
    valid_systems = ["*"]
    valid_prog_environs = ["*"]
    num_tasks = 2
    num_gpus_per_node = 1
    time_limit = "15m"
    executable = "ucxdiag matrix --json report.json"
    keep_files = ["report.json"]
    #: A report whose failures and slow routes are accepted. The run repeats that report's plan.
    baseline = variable(str, value="")

    @run_before("run")
    def choose_what_to_run(self) -> None:
        """Compare with the baseline if there is one, and otherwise run the quick preset."""
        if self.baseline:
            self.executable_opts = ["--baseline", shlex.quote(os.path.abspath(self.baseline))]
        else:
            self.executable_opts = ["--preset", "quick"]

    @sanity_function
    def is_ok(self) -> object:
        """The verdict is OK exactly when the exit status is 0. Not every scheduler has that."""
        return sn.assert_found(r"^OK: go\b", self.stdout, "the verdict of ucxdiag is not OK")
