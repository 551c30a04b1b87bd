"""Whatever state the cache of compiled kernels is in, a call works and runs today's code."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from stores.kit import picture, run, run_python

import nextpix
from nextpix.runtime import kernel_cache

PACKAGE = Path(nextpix.__file__).parent
KERNELS = """
from steps import (
    step,  # inlined
)
from nextpix.runtime.jit import kernel

@kernel
def add(x):
    return step(x)

@kernel
def first(pair):
    return pair.a

def times(factor):
    return kernel(lambda x: factor * x)
"""
STEPS = """
from constants import ADDED
from nextpix.runtime.jit import inline

@inline
def step(x):
    return x + ADDED
"""
ADD = "print(kernels.add(0), sum(kernels.add.stats.cache_hits.values()))"
NO_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000));"


class Project:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        (folder / "kernels.py").write_text(KERNELS)
        (folder / "steps.py").write_text(STEPS)
        self.release(1)

    def release(self, added):
        (self.folder / "constants.py").write_text(f"ADDED = {added}")

    def run(self, code=ADD, **environment):
        """By default: (the result, whether it came from the cache)."""
        command = sys.executable, "-B", "-W", "error::RuntimeWarning", "-c", f"import kernels; {code}"
        done = run(*command, cwd=self.folder, **{"NUMBA_CACHE_DIR": self.cache} | environment)
        return tuple(map(int, done.stdout.split()))

    def files(self):
        return sorted(path for path in self.cache.rglob("*") if path.is_file())


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_change_two_imports_away_replaces_the_file_even_after_a_full_disk(project):
    assert [project.run(), project.run()] == [(1, 0), (1, 1)]
    project.release(2)
    assert project.run() == (2, 0)
    assert len(project.files()) == 1
    project.release(3)
    assert project.run(NO_ROOM + ADD) == (3, 0)
    assert project.files() == []
    assert project.run() == (3, 0)


def test_spoilt_files_are_replaced(project):
    code = "six = [*map(kernels.times, range(6))]; print(*(f(1) for f in six));"
    code += "print(sum(len(f.stats.cache_hits) for f in six))"
    assert project.run(code) == (*range(6), 0)
    emptied, cut, garbled, swapped, vanished, sound = project.files()
    content = garbled.read_bytes()
    garbled.write_bytes(content[:999] + bytes([content[999] ^ 1]) + content[1000:])
    os.truncate(emptied, 0)
    os.truncate(cut, 1000)
    shutil.copy(sound, swapped)
    vanished.unlink()
    assert project.run(code) == (*range(6), 1)
    assert project.run(code) == (*range(6), 6)


def test_a_folder_that_vanishes_or_cannot_be_made(project):
    assert project.run(f"kernels.add(0.5); import shutil; shutil.rmtree('cache'); {ADD}") == (1, 0)
    assert project.run(NUMBA_CACHE_DIR=os.devnull) == (1, 0)


def test_the_users_own_folder_stands_in_for_the_installations(project):
    (project.folder / "__pycache__").touch()  # stops even the superuser
    home = {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": project.cache, "HOME": project.cache}
    assert [project.run(**home), project.run(**home)] == [(1, 0), (1, 1)]
    assert len(project.files()) == 1


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code(project):
    upgrade = "import pathlib; pathlib.Path('constants.py').write_text('ADDED = 2');"
    assert project.run(upgrade + ADD) == (1, 0)
    assert project.run() == (2, 0)


def test_named_tuples_that_differ_only_in_their_fields(project):
    code = "import collections; Pair = collections.namedtuple('Pair', {!r}); print(kernels.first(Pair(1, 2)))"
    assert [project.run(code.format(fields)) for fields in ("a b", "b a")] == [(1,), (2,)]


@pytest.mark.slow
def test_processes_write_at_once(project):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(project.cache)}
    code = "import kernels; assert [kernels.times(n)(1) for n in {}] == {}"
    orders = [[1, 2, 3], [2, 3, 1], [3, 1, 2], [1, 2, 3]]
    writers = [
        subprocess.Popen([sys.executable, "-c", code.format(n, n)], cwd=project.folder, env=environment)
        for n in orders
    ]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert project.run("print(*(kernels.times(n)(1) for n in (3, 2, 1)))") == (3, 2, 1)
    assert len(project.files()) == 3


def test_the_search_for_imports_finds_all_that_pythons_parser_does():
    for path in PACKAGE.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        found = set(kernel_cache.imported_files(path, text))
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                for alias in node.names:
                    module = PACKAGE.parent.joinpath(*getattr(node, "module", alias.name).split("."))
                    stems = [
                        module,
                        module / "__init__",
                        module / alias.name,
                        module / alias.name / "__init__",
                    ]
                    files = {stem.with_suffix(".py") for stem in stems}
                    assert found & files or not module.is_relative_to(PACKAGE), (path, alias.name)


def test_a_cached_fast_chunk_loads_no_compiler_passes_and_no_network(tmp_path):
    np.save(tmp_path / "image.npy", image := picture((128, 128)))
    (tmp_path / "chunk").write_bytes(nextpix.encode(image, level="fast"))
    script = """
        import sys, numpy, nextpix
        assert (nextpix.decode(open("chunk", "rb").read()) == numpy.load("image.npy")).all()
        print(*{"numba.np.linalg", "numcodecs", "onnx", "nextpix.runtime.session"} & sys.modules.keys())
        import numba
        assert numba.njit(lambda values: numpy.sort(values)[0])(numpy.array([2, 1])) == 1
    """
    cache = {"NUMBA_CACHE_DIR": tmp_path / "cache"}
    cold, warm = (run_python(tmp_path, script, **cache).stdout.split() for _ in range(2))
    assert (cold, warm) == (["numba.np.linalg"], [])
