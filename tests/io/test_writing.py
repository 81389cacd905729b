"""Writing a file changes its content, and nothing else about it."""

import errno
import os
import signal
import stat
import subprocess
import sys
import threading

import pytest

import cupymix
from cupymix._files import replacing
from tests.support import ROOT


def put(path, text):
    with replacing(path) as draft:
        draft.write_text(text)


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "p.csv").write_text("the old content")
    return path


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_mode_and_owner_are_kept_and_the_draft_is_private(old, mode):
    old.chmod(mode)
    if os.geteuid() == 0:
        os.chown(old, 1234, 4321)
    os.utime(old, (0, 0))
    before = old.stat()
    with replacing(old) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
        draft.write_text("new")
    after = old.stat()
    assert (old.read_text(), after.st_mode, after.st_uid, after.st_gid) == ("new", before.st_mode, *before[4:6])
    assert after.st_mtime > 0


def test_a_file_whose_owner_cannot_be_given_to_a_draft_is_written_in_place(old, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr("shutil.copystat", refuse)
    before = old.stat().st_ino
    put(old, "new")
    assert (old.read_text(), old.stat().st_ino, len([*old.parent.iterdir()])) == ("new", before, 1)


def test_links_are_followed(old, tmp_path):
    (tmp_path / "soft").symlink_to(old)
    (tmp_path / "hard").hardlink_to(old)
    (tmp_path / "dangling").symlink_to("made")
    for name in "soft", "dangling":
        put(tmp_path / name, "new")
        assert (tmp_path / name).is_symlink()
    assert {(tmp_path / name).read_text() for name in ("p.csv", "hard", "made")} == {"new"}


def test_a_model_is_written_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = threading.Thread(target=lambda: (tmp_path / "copy").write_bytes(pipe.read_bytes()), daemon=True)
    reader.start()
    cupymix.save(cupymix.KMeans(5), pipe)
    reader.join()
    assert (pipe.is_fifo(), cupymix.load(tmp_path / "copy").n_clusters) == (True, 5)


def test_a_failed_write_names_the_file_and_leaves_it_whole(old):
    with pytest.raises(OSError, match=r"No space left.*p\.csv"), replacing(old):
        raise OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(ValueError, match="something else than a model"):
        cupymix.save(cupymix.KMeans(), old)
    assert [path.read_text() for path in old.parent.iterdir()] == ["the old content"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_write_leaves_no_draft(old, number):
    program = (
        "import pathlib, signal, sys; from cupymix._files import replacing\n"
        f"signal.signal({number:d}, signal.SIG_DFL)\n"
        "with replacing(pathlib.Path(sys.argv[1])) as draft:\n"
        f"    draft.write_text('half'); signal.raise_signal({number:d})"
    )
    assert subprocess.run([sys.executable, "-c", program, old], cwd=ROOT).returncode == -number
    assert [path.read_text() for path in old.parent.iterdir()] == ["the old content"]
