"""`ucxdiag try` on real processes that need no MPI."""

import os
import resource
import signal
import subprocess

import pytest
from command_support import UCXDIAG, environment, ucxdiag, ucxdiag_json
from support import running, wait_for

from ucxdiag.fix.suspects import Suspects
from ucxdiag.model.stack import Setting
from ucxdiag.process.runner import HEAD_BYTES, TAIL_BYTES, LogFile
from ucxdiag.trial.output import read_last_line

CRASH = "kill -SEGV $$"
NEEDS_CACHE_OFF = f'[ "$UCX_MEMTYPE_CACHE" = n ] || {CRASH}'
COUNT = "echo >> runs; n=$(wc -l < runs)"


@pytest.fixture
def attempt(tmp_path):
    def run(script, *options, **more):
        return ucxdiag_json("try", *options, "--", "sh", "-c", script, cwd=tmp_path, **more)

    return run


def change(result):
    advice = result["recommendation"]
    assert advice and advice["verified"], result["summary"]
    return advice["set"] | dict.fromkeys(advice["unset"])


def test_a_passing_program_needs_nothing(attempt):
    result = attempt('[ "$UCX_MEM_EVENTS" != no ]')
    assert (result["exit"], result["ids"], change(result)) == (0, ["no-fault"], {})
    assert [run["failures"] for run in result["runs"]] == [0, 0, 0, 1, 1]


def test_the_cure_names_the_cause_where_the_log_is_silent(attempt):
    result = attempt(NEEDS_CACHE_OFF)
    assert (result["exit"], result["ids"]) == (2, ["memtype-misdetect"])
    assert change(result) == {"UCX_MEMTYPE_CACHE": "n"}


def test_a_combination_is_cut_down_to_what_matters(attempt):
    result = attempt('[ "$UCX_MEM_EVENTS" = no ]')
    assert (change(result), result["ids"]) == ({"UCX_MEM_EVENTS": "no"}, ["cured-by-setting"])


def test_a_silent_death_that_no_setting_changes(attempt):
    result = attempt(CRASH)
    assert (result["exit"], result["ids"][0], result["recommendation"]) == (2, "not-ucx", None)
    assert "No UCX setting" in result["summary"]


def test_a_varied_value_arrives_as_typed(attempt):
    value = "a,b 'c' $(d);\"e\""
    script = '[ "$UCX_ODD" = "$WANTED" ]'
    varied = ["--vary", "UCX_ODD=other", "--vary", f"UCX_ODD={value}", "--vary", "IDLE=1"]
    result = ucxdiag_json(
        "try", *varied, "env", "UCX_ODD=own", "sh", "-c", script, cwd=None, env={"WANTED": value}
    )
    assert (change(result), result["ids"]) == ({"UCX_ODD": value}, ["cured-by-setting"])
    assert "also set in the command line" in result["findings"][0]["next_step"]


def test_a_harmful_setting_is_dropped(attempt):
    script = f'[ -z "$UCX_MEM_CUDA_HOOK_MODE" ] || {NEEDS_CACHE_OFF}'
    result = attempt(script, env={"UCX_MEM_CUDA_HOOK_MODE": "reloc"})
    assert change(result) == {"UCX_MEM_CUDA_HOOK_MODE": None}


def test_a_repair_and_a_cure_together(attempt):
    script = f"case $UCX_TLS in *cuda*|'') {NEEDS_CACHE_OFF};; *) {CRASH};; esac"
    result = attempt(script, env={"UCX_TLS": "sm,self", "UCX_RNDV_THRESH": "8192"})
    assert change(result) == {"UCX_TLS": "sm,self,cuda_copy,cuda_ipc", "UCX_MEMTYPE_CACHE": "n"}
    assert result["ids"] == ["cuda-copy-missing", "memtype-misdetect"]


def test_a_first_run_that_fails_gives_no_cure(attempt):
    result = attempt(f"{COUNT}; [ $n -gt 1 ] || {CRASH}")
    assert (result["exit"], result["recommendation"]) == (2, None)
    assert result["ids"] == ["unrecognised-failure", "inconclusive"]
    assert "--repeat" in result["findings"][-1]["next_step"]


@pytest.mark.parametrize("test", ["$((n % 3)) != 1", "$((n % 3)) != 0"])
def test_a_crash_that_comes_and_goes_gives_no_cure(attempt, test):
    result = attempt(f"{COUNT}; [ {test} ] || {CRASH}")
    assert (result["exit"], result["recommendation"]) == (2, None)


def test_repeat_counts_failures_and_confirms_a_true_cure(attempt):
    script = f'[ "$UCX_MEMTYPE_CACHE" = n ] && exit; {COUNT}; [ $((n % 2)) = 0 ] || {CRASH}'
    result = attempt(script, "--repeat", 8)
    assert change(result) == {"UCX_MEMTYPE_CACHE": "n"}
    assert (result["runs"][2]["failures"], result["runs"][2]["runs"]) == (4, 8)


def test_a_crash_that_a_script_swallows_is_no_pass(tmp_path):
    script = f"sh -c '{NEEDS_CACHE_OFF}'; echo done"
    result = ucxdiag_json("try", "--", "bash", "-c", script, cwd=tmp_path)
    assert change(result) == {"UCX_MEMTYPE_CACHE": "n"}


def test_a_script_that_overrides_the_cure_is_pointed_out(tmp_path):
    (tmp_path / "job.sh").write_text(f"# UCX_MEM_EVENTS=no\nUCX_MEMTYPE_CACHE=y\n{NEEDS_CACHE_OFF}")
    result = ucxdiag_json("try", "--", "sh", "job.sh", cwd=tmp_path)
    assert result["findings"][-1]["evidence"] == [
        "UCX_MEMTYPE_CACHE is changed in line 2 of job.sh"
    ]
    assert "No UCX setting" not in result["summary"]


def test_a_handler_that_kills_the_program_is_not_switched_on(attempt):
    result = attempt(f'[ -z "$UCX_HANDLE_ERRORS" ] || exit 9; {NEEDS_CACHE_OFF}')
    assert change(result) == {"UCX_MEMTYPE_CACHE": "n"}
    assert list(result["runs"][0]["endings"]) == ["SIGSEGV"]


def test_every_run_reads_the_same_input(attempt, tmp_path):
    text = "line\n" * 50_000
    (tmp_path / "input").write_text(text)
    script = f"cmp -s - input && {NEEDS_CACHE_OFF}"
    assert change(attempt(script, input=text)) == {"UCX_MEMTYPE_CACHE": "n"}
    with (tmp_path / "input").open() as file:
        assert change(attempt(script, stdin=file)) == {"UCX_MEMTYPE_CACHE": "n"}


def test_an_input_that_never_ends_blocks_nothing(attempt):
    reader, writer = os.pipe()
    with open(reader), open(writer, "w"):
        assert attempt("true", stdin=reader)["exit"] == 0


def test_a_closed_input_is_an_empty_one(attempt):
    assert attempt("cat", preexec_fn=lambda: os.close(0))["exit"] == 0


def test_a_program_that_cannot_run_twice_is_pointed_out(attempt):
    result = attempt("mkdir results")
    assert "this command cannot be run twice" in result["summary"]
    assert (result["exit"], result["ids"], result["recommendation"]) == (
        0,
        ["not-repeatable"],
        None,
    )


def test_a_ucx_conf_setting_is_replaced_by_its_default():
    setting = Setting(
        name="UCX_TLS", value="^cuda_copy", source="ucx.conf", default="all", in_file=True
    )
    assert Suspects([setting], []).list_repairs(["UCX_TLS"])[0].variables == {"UCX_TLS": "all"}


def test_a_hang_is_a_failure_and_leaves_no_process(attempt, tmp_path):
    script = '[ "$UCX_MEM_EVENTS$UCX_MEMTYPE_CACHE" = non ] || exit 0; '
    script += "setsid sleep 99 >/dev/null 2>&1 & echo $! > pid; sleep 99"
    result = attempt(script, "--timeout", 1)
    assert result["runs"][-1]["endings"] == {"timeout": 1}
    assert not running(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing(tmp_path, number):
    script = "setsid sleep 99 >/dev/null 2>&1 & echo $! $$ > new; mv new pids; sleep 99"
    process = subprocess.Popen(
        [*UCXDIAG, "try", "--", "sh", "-c", script],
        cwd=tmp_path,
        env=environment(TMPDIR=str(tmp_path)),
        stdin=subprocess.DEVNULL,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for((tmp_path / "pids").exists)
    process.send_signal(number)
    assert process.wait(20) == (-number if number == signal.SIGKILL else 3)
    pids = (tmp_path / "pids").read_text().split()
    wait_for(lambda: not any(map(running, pids)) and os.listdir(tmp_path) == ["pids"], 20)


def test_an_ignored_signal_stays_ignored(tmp_path):
    script = "trap '' HUP INT; kill -HUP $PPID; kill -INT $PPID"

    def ignore():
        for number in (signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)

    assert ucxdiag("try", "--", "sh", "-c", script, cwd=tmp_path, preexec_fn=ignore).returncode == 0


def test_a_stopped_run_gets_time_to_clean_up(tmp_path):
    script = "trap 'sleep 0.3; touch cleaned; exit' TERM; kill $PPID; while :; do sleep 0.1; done"
    done = ucxdiag("try", "--", "sh", "-c", script, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (3, "ucxdiag: interrupted before any conclusion\n")
    assert (tmp_path / "cleaned").exists()


def test_a_log_that_cannot_be_written_ends_the_trial(tmp_path):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))  # noqa: E731
    done = ucxdiag("try", "--", "yes", cwd=tmp_path, preexec_fn=limit)
    assert (done.returncode, done.stderr) == (
        3,
        "ucxdiag: input or output failed: File too large\n",
    )


def test_no_core_is_dumped(attempt):
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    raised = lambda: resource.setrlimit(resource.RLIMIT_CORE, (hard, hard))  # noqa: E731
    assert attempt('[ "$(ulimit -c)" = 0 ]', preexec_fn=raised)["exit"] == 0


def test_logs_are_kept_on_request_and_never_overwritten(tmp_path):
    arguments = ["try", "--logs", "kept", "--", "echo", "hello"]
    assert ucxdiag(*arguments, cwd=tmp_path).returncode == 0
    assert (tmp_path / "kept/run-5.log").read_text() == "hello\n"
    assert "kept is not empty" in ucxdiag(*arguments, cwd=tmp_path).stderr


def test_a_flood_keeps_its_start_and_end(tmp_path):
    log = tmp_path / "log"
    with log.open("wb") as file:
        output = LogFile(file)
        for data in (b"first\n", *[b"x" * (1 << 20)] * 40, b"\nlast\n"):
            output.add(data)
        output.finish()
    assert log.stat().st_size < HEAD_BYTES + TAIL_BYTES + 100
    assert (log.read_bytes()[:6], read_last_line(log)) == (b"first\n", "last")


def test_the_text_is_safe_for_a_terminal(tmp_path):
    script = f"printf 'error: \\033[2J\\033]0;x\\007\\377'; {NEEDS_CACHE_OFF}"
    done = ucxdiag("try", "--vary", "UCX_ODD=\x1b[2J", "--", "sh", "-c", script, cwd=tmp_path)
    assert "\nFix       export UCX_MEMTYPE_CACHE=n\n" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert max(map(len, done.stdout.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "no-such-program"], "cannot start 'no-such-program'"),
        (["--", "sh", "-c", "no-such-program"], "did not start"),
        (["--vary", "UCX_TLS", "--", "true"], "NAME=VALUE"),
        (["--repeat", "0", "--", "true"], "--repeat"),
        (["--"], "COMMAND"),
        (["--fail-on", "(", "--", "true"], "no regular expression"),
        (["--fail-on", "nan|", "--", "true"], "matches even an empty line"),
    ],
)
def test_bad_input(tmp_path, arguments, message):
    done = ucxdiag("try", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "")
    assert message in done.stderr


def test_wrong_results_fail_on_request_even_in_the_part_of_a_log_that_is_left_out(attempt):
    script = '[ "$UCX_MEMTYPE_CACHE" = n ] || printf "norm = nan"'
    result = attempt(script, "--fail-on", "= nan$")
    assert change(result) == {"UCX_MEMTYPE_CACHE": "n"}
    assert result["findings"][0]["evidence"][0] == "norm = nan"
    flood = "head -c 26000000 /dev/zero; echo; echo nan; head -c 5000000 /dev/zero"
    result = attempt(f"[ -e seen ] && exit; touch seen; {flood}", "--fail-on", "^nan")
    assert result["runs"][0]["endings"] == {"output matches --fail-on": 1}


def test_a_change_that_fails_early_is_not_taken_for_a_command_that_cannot_run_twice(attempt):
    result = attempt(f'[ -z "$UCX_ODD" ] || exit 4; {NEEDS_CACHE_OFF}', "--vary", "UCX_ODD=1")
    assert change(result) == {"UCX_MEMTYPE_CACHE": "n"}


def test_a_threshold_that_cures_an_unwatched_hang_comes_with_a_warning(attempt):
    script = '[ -n "$UCX_RNDV_THRESH" ] || exec sleep 99'
    result = attempt(script, "--vary", "UCX_RNDV_THRESH=inf", "--timeout", 0.2)
    assert (change(result), result["ids"][-1]) == (
        {"UCX_RNDV_THRESH": "inf"},
        "cure-hides-deadlock",
    )


def test_a_program_that_cannot_load_the_watch_is_tried_without(attempt):
    complaint = "version GLIBC_2.99 not found (required by ${LD_PRELOAD%%:*})"
    script = f'case $LD_PRELOAD in *libwatch*) echo "{complaint}"; exit 1;; esac'
    assert attempt(script)["exit"] == 0
