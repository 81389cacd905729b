"""The disk cache of compiled kernels."""

import shutil
import subprocess
import sys

import pytest

from cupymix._cuda import cache, compiler, sources
from cupymix._cuda.sources import Source

pytest.importorskip("cuda.bindings.nvrtc")

SOURCE = Source.of("pairs/convert.cu", REAL="float")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPYMIX_CACHE_DIR", str(tmp_path / "kernel cache [1]"))
    return cache.cache_folder()


def test_a_sound_entry_is_reused(monkeypatch):
    path = cache.cubin_path(SOURCE, "sm_80")
    assert path.read_bytes().startswith(b"\x7fELF")
    monkeypatch.setattr(compiler, "compile_source", lambda *_: pytest.fail("compiled twice"))
    assert cache.cubin_path(SOURCE, "sm_80") == path


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-100], lambda data: data[:999] + b"??" + data[1001:]]
)
def test_a_damaged_entry_is_rebuilt(damage):
    path = cache.cubin_path(SOURCE, "sm_80")
    sound = path.read_bytes()
    path.write_bytes(damage(sound))
    assert cache.cubin_path(SOURCE, "sm_80").read_bytes() == sound


def test_everything_that_shapes_the_binary_changes_its_name(tmp_path, monkeypatch):
    names = [
        SOURCE.fingerprint("sm_80", "12.9"),
        SOURCE.fingerprint("sm_89", "12.9"),
        SOURCE.fingerprint("sm_80", "13.0"),
        Source.of(SOURCE.path, "fast", REAL="float").fingerprint("sm_80", "12.9"),
        Source.of(SOURCE.path, REAL="double").fingerprint("sm_80", "12.9"),
    ]
    copy = shutil.copytree(sources.kernel_root(), tmp_path / "kernels")
    monkeypatch.setattr(sources, "kernel_root", lambda: copy)
    assert SOURCE.fingerprint("sm_80", "12.9") == names[0]
    with (copy / "common" / "types.cuh").open("a") as indirect_header:
        indirect_header.write("// edited\n")
    assert len({*names, SOURCE.fingerprint("sm_80", "12.9")}) == 6


def test_processes_that_build_and_mend_together_all_get_sound_entries(folder):
    program = """
from cupymix._cuda import cache, sources
for architecture in ("sm_80", "sm_89"):
    path = cache.cubin_path(sources.Source.of("pairs/convert.cu", REAL="float"), architecture)
    assert path.read_bytes()[1:4] == b"ELF"
"""
    cache.cubin_path(SOURCE, "sm_89").write_bytes(b"damaged")
    processes = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert [path.suffix for path in folder.iterdir()] == [".cubin"] * 2


def test_an_unwritable_cache_gets_a_warning_and_a_temporary_one(folder, monkeypatch):
    folder.write_text("a file in the folder's place")
    with pytest.warns(RuntimeWarning, match="CUPYMIX_CACHE_DIR"):
        path = cache.cubin_path(SOURCE, "sm_80")
    assert path.read_bytes().startswith(b"\x7fELF")
    monkeypatch.setattr(compiler, "compile_source", lambda *_: pytest.fail("compiled twice"))
    assert cache.cubin_path(SOURCE, "sm_80") == path


def test_a_failed_compilation_shows_its_log_and_leaves_nothing(folder):
    with pytest.raises(RuntimeError, match='"quaternion" is undefined'):
        cache.cubin_path(Source.of(SOURCE.path, REAL="quaternion"), "sm_80")
    assert not folder.exists()
