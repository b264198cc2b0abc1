"""The compile cache: private, capped, and whole after kills, races and damage."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import onnx
import pytest

import corert
from corert import cache
from corert.runtime import native
from tests.graphs import assert_close, noise, save

RUN = """
import sys, numpy, corert
y = corert.compile(sys.argv[1]).run({"x": numpy.ones((2, 512))})["y"]
print(y.sum(), "onnx" in sys.modules)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CORERT_CACHE", str(tmp_path / "cache"))
    return cache.root()


def network(tmp_path, seed=0):
    text = "(float[n,512] x) => (float[n,512] y) { y = MatMul(x, w) }"
    return save(tmp_path, text, w=noise(512, 512, seed=seed))


def start(path, wrapper=(), flags=(), **options):
    command = [*wrapper, sys.executable, *flags, "-c", RUN, path]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def read_only(folder):
    """What to put before a command, for which the folder then cannot be written."""
    if os.geteuid():
        for path in folder, *folder.rglob("*"):
            path.chmod(path.stat().st_mode & ~0o222)
        return ()
    # Permissions do not hold for root.
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    wrapper = "unshare", "--mount", "sh", "-c", script, folder
    if subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("this root user may not mount a folder")
    return wrapper


def finish(process):
    """Checks the result, and says whether onnx was imported."""
    total, imported = process.communicate()[0].split()
    assert float(total) == pytest.approx(2 * noise(512, 512).sum(), rel=1e-4)
    return imported == "True"


def test_processes_fill_it_at_once_and_a_warm_start_does_not_import_onnx(tmp_path, folder):
    path = network(tmp_path)
    assert any([finish(process) for process in [start(path) for _ in range(3)]])  # noqa: C419
    assert len(list(folder.glob("programs/*"))) == 1
    assert not finish(start(path))


@pytest.mark.parametrize(
    "damage",
    [lambda file: os.truncate(file, 10), lambda file: shutil.rmtree(file.parent), os.unlink],
)
def test_damaged_and_dropped_entries_are_made_again(tmp_path, folder, damage):
    path = network(tmp_path)
    finish(start(path))
    for file in list(folder.glob("weights/*/data")):
        damage(file)
    assert finish(start(path))
    for file in list(folder.glob("*/*/data")):
        damage(file)
    assert finish(start(path))


def test_a_read_only_cache_is_used_and_what_it_lacks_is_made_elsewhere(
    tmp_path, folder, monkeypatch
):
    path, temporary = network(tmp_path), tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    finish(start(path))
    (tmp_path / "other").mkdir()
    moved = shutil.copy(path, tmp_path / "other")
    finish(start(moved))
    newest = max(folder.glob("signatures/*/data"), key=lambda file: file.stat().st_mtime_ns)
    os.truncate(newest, 10)
    wrapper = read_only(folder)
    assert not finish(start(path, wrapper))
    assert finish(start(moved, wrapper))
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("changed", ["runtime/ops/rungs.py", "_native.*.so", "onnx"])
def test_other_code_makes_entries_of_its_own(tmp_path, folder, changed):
    path, installed = network(tmp_path), tmp_path / "installed"

    def copy(source, target):
        (os.symlink if "libdnnl" in source else shutil.copy)(source, target)

    # An editable install keeps the native files apart, and its import hook would hide the copy.
    for source in {Path(module.__file__).parent for module in (corert, native.core)}:
        shutil.copytree(source, installed / "corert", copy_function=copy, dirs_exist_ok=True)
    env = os.environ | {"PYTHONPATH": str(Path(onnx.__file__).parents[1])}
    run_the_copy = partial(start, path, flags=["-S"], cwd=installed, env=env)
    (installed / "onnx").symlink_to(Path(onnx.__file__).parent)
    finish(run_the_copy())
    stored = len(list(folder.glob("weights/*")))
    if changed == "onnx":
        (installed / "onnx-99.0.dist-info").mkdir()
    else:
        with next((installed / "corert").glob(changed)).open("ab") as file:
            file.write(b"\n")
    assert finish(run_the_copy())
    assert len(list(folder.glob("weights/*"))) == stored + (changed != "onnx")


def test_a_build_that_is_killed_leaves_nothing_behind(folder):
    build = "lambda folder: ((folder / 'half').write_text('x'), os.kill(os.getpid(), 9))"
    code = f"import os; from corert import cache; [cache.entry('kind', 'key', {build})]"
    for key in "key", "other":
        killed = subprocess.run([sys.executable, "-c", code.replace("'key'", repr(key))])
        assert killed.returncode == -signal.SIGKILL
    entry = cache.entry("kind", "key", lambda folder: (folder / "whole").write_text("x"))
    assert list(folder.glob("kind/*/*")) == [entry / "whole"]


def test_a_changed_model_is_compiled_again(tmp_path):
    x = noise(2, 512)
    for seed in range(3):
        assert_close(
            corert.compile(network(tmp_path, seed)).run({"x": x})["y"],
            x @ noise(512, 512, seed=seed),
        )


@pytest.mark.parametrize("megabytes", [5, 0])
def test_it_keeps_to_its_limit_and_running_models_survive(tmp_path, folder, monkeypatch, megabytes):
    monkeypatch.setenv("CORERT_CACHE_MB", str(megabytes))
    seeds, x = range(10 + 10 * megabytes, 16 + 10 * megabytes), noise(2, 512)
    models = [corert.compile(network(tmp_path, seed)) for seed in seeds]
    for seed, model in zip(seeds, models, strict=True):
        assert_close(model.run({"x": x})["y"], x @ noise(512, 512, seed=seed))
    newest = 512 * 512 * 4
    assert sum(file.stat().st_size for file in folder.glob("*/*/*")) <= max(
        megabytes * 10**6, newest
    )


def test_it_is_private(tmp_path, folder):
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    with pytest.raises(corert.RefusedError, match="others can write"):
        corert.compile(network(tmp_path))
