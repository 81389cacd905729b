"""Writing a file so that a failure leaves the old one, and success changes only its content."""

import contextlib
import errno
import os
import shutil
import signal
import stat
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device, or the file that this process's standard output or error goes to."""
    if not path.exists() or path.is_dir():
        return False
    for number in 1, 2:
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(number)):
                return True
    return not path.is_file()


def check_writable(path: Path) -> None:
    """A file without write permission is refused even to root, since someone has marked it as one to keep."""
    folder = Path(os.path.realpath(path)).parent
    if path.is_dir() or not (path.exists() or (folder.is_dir() and os.access(folder, os.W_OK))):
        raise OSError(errno.EACCES, "it needs to be a file, in a folder that exists and is writable", str(path))
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise OSError(errno.EACCES, "it is read-only; choose another name, or make it writable", str(path))


@contextlib.contextmanager
def _before_ending(action: Callable[[], bool]) -> Iterator[None]:
    """A signal that would end the process first calls `action`. If that returns False, the block finishes first."""
    caught: list[int] = []

    def end(number: int, _: object = None) -> None:
        caught.append(number)
        if action():
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in _ENDING_SIGNALS if is_main and signal.getsignal(number) is signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if caught:
            action()
            signal.raise_signal(caught[0])


def _takes_identity(draft: Path, old: Path) -> bool:
    """Gives the draft the old file's owner, mode and access list. False if it could not then stand for that file."""
    status, own = old.stat(), draft.stat()
    if status.st_nlink > 1 or draft.parent != old.parent or status.st_dev != own.st_dev:
        return False
    try:
        if (status.st_uid, status.st_gid) != (own.st_uid, own.st_gid):
            os.chown(draft, status.st_uid, status.st_gid)
        shutil.copystat(old, draft)
    except OSError:
        return False
    os.utime(draft)
    return True


def _copy_over(draft: Path, old: Path) -> None:
    with draft.open("rb") as source, open(os.open(old, os.O_WRONLY), "wb") as file:
        if hasattr(os, "posix_fallocate") and (size := draft.stat().st_size):  # so that a full disk changes nothing
            os.posix_fallocate(file.fileno(), 0, size)
        shutil.copyfileobj(source, file)
        file.truncate()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which gives the file its content on success. Every OSError names the file.

    Links are followed, and a pipe or device is written through.
    """
    check_writable(path)
    target, streams, is_copying = Path(os.path.realpath(path)), is_stream(path), False
    folder = target.parent if not streams and os.access(target.parent, os.W_OK) else Path(tempfile.gettempdir())
    draft = folder / f".{uuid.uuid4().hex}{path.suffix}"

    def remove_draft() -> bool:
        draft.unlink(missing_ok=True)
        return not is_copying

    with _before_ending(remove_draft):
        try:
            draft.touch(stat.S_IRUSR | stat.S_IWUSR if path.exists() else 0o666, exist_ok=False)
            yield draft
            if streams:
                with draft.open("rb") as source, path.open("ab") as file:
                    shutil.copyfileobj(source, file)
            elif not target.exists() or _takes_identity(draft, target):
                draft.replace(target)
            else:
                is_copying = True
                _copy_over(draft, target)
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        finally:
            remove_draft()
