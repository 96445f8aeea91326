"""What setup.py builds, and that the result follows ucxdiag/model/releases.py."""

import re
import shutil
import subprocess

import pytest
from native_support import CHECKOUT, gcc, list_extensions

from ucxdiag.model.releases import (
    GlobalMemtypeCache,
    InvertedCacheTest,
    KnownInternals,
    parse_release,
)

RELEASES = "ucxdiag/model/releases.py"
GUARD_EXPORTS = {
    "__asan_default_options",
    "__gmon_start__",
    "ucs_memtype_cache_create",
    "ucs_memtype_cache_lookup",
    "ucxdiag_guard_covers",
    "ucxdiag_note_new_object",
    "ucxdiag_notify_buffer",
    "ucxdiag_range_always_ask",
    "ucxdiag_range_at",
    "ucxdiag_ranges_follow",
    "ucxdiag_ranges_state",
    "ucxdiag_self_check",
}


def list_boundary_versions():
    """Return the releases on both sides of each end of the facts that the C depends on."""
    releases = set()
    for fact in (KnownInternals, GlobalMemtypeCache, InvertedCacheTest):
        major, minor, patch = (*parse_release(fact.since), 0)[:3]
        releases.add((major, minor, patch))
        releases.add((major, minor, patch - 1) if patch else (major, minor - 1, 99))
        match parse_release(fact.through):
            case major, minor:
                releases |= {(major, minor, 99), (major, minor + 1, 0)}
            case major, minor, patch:
                releases |= {(major, minor, patch), (major, minor, patch + 1)}
    return [".".join(map(str, release)) for release in sorted(releases)]


def is_known(version):
    """A later release counts too, since its fake passes the self-check."""
    release = parse_release(version)
    return release >= parse_release(KnownInternals.since) and not InvertedCacheTest.holds_for(
        release
    )


def test_every_library_builds_without_a_warning(build):
    """The fixture runs setup.py with -Wall -Wextra -Werror."""
    names = list_extensions().keys()
    assert names >= {"guard", "watch", "tap", "crash", "ping_pong", "alloc_driver"}
    assert all(build.library(name).exists() for name in names)


def test_a_users_build_shows_warnings_but_does_not_fail_on_them():
    for extension in list_extensions().values():
        assert "-Wall" in extension.extra_compile_args
        assert not [flag for flag in extension.extra_compile_args if flag.startswith("-Werror")]


def test_the_preloaded_libraries_export_only_their_hooks_and_interface(build):
    def list_exports(name):
        command = ["nm", "--dynamic", "--defined-only", build.library(name)]
        return set(re.findall(r" [TW] (\w+)", subprocess.check_output(command, text=True)))

    assert list_exports("guard") == GUARD_EXPORTS
    others = {name for name in list_exports("watch") if not name.startswith("ucp_")}
    assert others == GUARD_EXPORTS | {"ucs_memtype_cache_update", "_exit"}


@pytest.mark.parametrize("version", list_boundary_versions())
def test_the_guard_works_on_the_known_releases_only(build, version):
    """The fake has the signatures of its release, so a cure also shows that the form was right."""
    preload = [build.library("guard")]
    done = build.run("guard", "print_type_of_missed_buffer", preload=preload, ucx=version)
    warning = f"ucxdiag guard: UCX {version} is not known to it, so it does nothing\n"
    assert (done.stdout, done.stderr) == (
        ("cuda\n", "") if is_known(version) else ("host\n", warning)
    )


@pytest.mark.parametrize("version", list_boundary_versions())
def test_watch_records_whether_it_knows_the_release(watch, version):
    records = watch("start_and_stop_ucx", ucx=version, status=3).records
    record = next(record for record in records if record["type"] == "ucx")
    assert record.pick("version", "known") == (version, is_known(version))


@pytest.mark.parametrize("build", ["plain"], indirect=True)
def test_a_new_release_is_one_edit(build, tmp_path):
    """The library that is built here has no self-check beside it, so it must know the release."""
    major, minor = parse_release(KnownInternals.through)
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(CHECKOUT / "ucxdiag/native", tmp_path / "ucxdiag/native", ignore=ignored)
    shutil.copy(CHECKOUT / "setup.py", tmp_path)
    (tmp_path / RELEASES).parent.mkdir()
    edit = f'\nKnownInternals.through = "{major}.{minor + 1}"\n'
    (tmp_path / RELEASES).write_text((CHECKOUT / RELEASES).read_text() + edit)

    guard = list_extensions(tmp_path)["guard"]
    assert RELEASES in guard.depends
    macros = [f"-D{name}={value}" for name, value in guard.define_macros if value]
    gcc("-shared", "-fPIC", *macros, *guard.sources, "-ldl", "-o", "libguard.so", cwd=tmp_path)
    options = {"preload": [tmp_path / "libguard.so"], "ucx": f"{major}.{minor + 1}.0"}
    assert build.run("guard", "print_type_of_missed_buffer", **options).stdout == "cuda\n"
