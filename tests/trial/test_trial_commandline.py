"""Finding the program in a launcher's command line, and the settings that a command makes."""

import shlex

import pytest

from ucxdiag.process.delivery import find_rank_programs, to_every_rank
from ucxdiag.trial.own_settings import find_assignments


@pytest.mark.parametrize(
    "line",
    [
        "mpiexec -n 2 @cat app.py -n 3",
        "/opt/mpi/bin/mpirun --oversubscribe @cat test",
        "mpirun -np 2 --mca plm_rsh_agent true -x UCX_TLS=sm,self --host test @./remote-only ls",
        "mpiexec.hydra -launcher sh -genv A true -env B=1 -l @cat",
        "mpiexec -n 1 @cat a : -n 1 env A=1 @cat b",
        "mpiexec -n 2 numactl -N 0 /usr/bin/env -u A B=1 @cat env",
        "mpiexec -n 2 @cat env B=1 ls",
        "timeout 60 env A=1 srun -p test -J true -N2 --mpi=pmix -l @cat",
        "srun --gpus-per-node 2 --export ALL,A=1 -- @./remote-only",
        "srun --multi-prog true",
        "mpiexec --app true",
        "mpiexec -n 2",
        "./job.sh",
        "./mpirun.sh 4 true",
        "python driver.py --launcher srun true",
    ],
)
def test_the_program_is_found_where_marked(line):
    words = line.split()
    marked = [at for at, word in enumerate(words) if word.startswith("@")]
    assert find_rank_programs([word.lstrip("@") for word in words]) == marked


@pytest.mark.parametrize(
    "line",
    [
        "mpiexec -x UCX_TLS=sm,self app",
        "mpiexec -genv UCX_TLS sm,self app",
        "srun --export=ALL,UCX_TLS=sm,self,OTHER=1 app",
        "sh -c 'export UCX_TLS=\"sm,self\"; echo ${UCX_HOME=x}'",
        "python -c \"os.environ['UCX_TLS'] = 'sm,self'\"",
    ],
)
def test_a_commands_own_setting_is_seen(line):
    assert [found[:2] for found in find_assignments(shlex.split(line))] == [("UCX_TLS", "sm,self")]


def test_srun_in_a_script_is_told_names_and_never_values():
    launch = to_every_rank(["./job.sh"], {"SLURM_EXPORT_ENV": "NONE"}, {"UCX_TLS": "a,b"}, {})
    assert launch.environment["SLURM_EXPORT_ENV"] == "UCX_TLS"
    assert launch.environment["UCX_TLS"] == "a,b"
