"""The rig's conda prefixes are its own to change."""

import hashlib
import json

import pytest
from rig import mpi, names


@pytest.mark.parametrize("settings", ["{}", "always_softlink: true"])
def test_building_an_mpi_leaves_the_package_cache_alone(settings, tmp_path, monkeypatch):
    cache = tmp_path / "packages"
    (tmp_path / "condarc.yml").write_text(settings)
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc.yml"))
    monkeypatch.setenv("CONDA_PKGS_DIRS", str(cache))
    monkeypatch.setenv("UCXDIAG_RIG_CACHE", str(tmp_path / "rig"))
    prefix = mpi.prefix(names.recipe("ompi4-ucx1.22"))
    assert "oversubscribe = 1" in (prefix / "etc/openmpi-mca-params.conf").read_text()

    (manifest,) = cache.rglob("info/paths.json")
    files = [
        file
        for file in json.loads(manifest.read_text())["paths"]
        if file["path_type"] == "hardlink"
    ]
    assert len(files) > 100
    for file in files:
        cached, installed = manifest.parents[1] / file["_path"], prefix / file["_path"]
        assert hashlib.sha256(cached.read_bytes()).hexdigest() == file["sha256"], cached
        assert not installed.samefile(cached)
