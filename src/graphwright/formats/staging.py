"""A hidden folder beside the output, from which a finished result is moved into place.

One file is renamed over the old one, and one folder is exchanged with it, in a single step.
Several files cannot be, so the old output leaves first and the new one arrives last: it is never
seen with the other's checkpoint. A journal lets this run, or the next, undo a move left halfway.
"""

from __future__ import annotations

import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_AT_FDCWD = -100
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP


class Stage:
    def __init__(self, folder: Path, out: Path) -> None:
        self._folder, self._out = folder, out
        self._new, self._old, self._journal = folder / "new", folder / "old", folder / "journal"
        self.draft = self._new / out.name

    @staticmethod
    @contextmanager
    def beside(out: Path) -> Iterator[Stage]:
        """A fresh stage. Those that killed runs left for the same output are cleared first."""
        prefix = f".graphwright-{zlib.crc32(os.fsencode(out.name)):08x}-"
        for folder in out.parent.glob(f"{prefix}*"):
            with suppress(OSError), _locked(folder) as is_abandoned:
                if is_abandoned:
                    Stage(folder, out)._clear()
        while True:
            stage = Stage(out.parent / f"{prefix}{os.urandom(6).hex()}", out)
            with ExitStack() as held:
                held.callback(stage._clear)
                stage._folder.mkdir(0o700)
                try:
                    held.enter_context(_locked(stage._folder, wait=True))
                    stage._new.mkdir()
                except FileNotFoundError:
                    continue  # another run swept it away before it was locked
                try:
                    yield stage
                finally:
                    stage._clear()  # while it is still locked
                return

    def commit(self, stale: list[Path]) -> None:
        """Move the draft and its companions into place, and the stale files out."""
        out = self._out
        self.draft.lstat()  # nothing moves unless the caller wrote it
        for path in [*self._new.rglob("*"), self._new]:
            _sync(path)
        companions = sorted(set(os.listdir(self._new)) - {out.name})
        if companions or stale or not self._replace_at_once():
            self._old.mkdir()
            self._journal.write_bytes(b"\0".join(map(os.fsencode, companions)))
            _sync(self._journal)
            for path in [out, *stale, *(out.with_name(name) for name in companions)]:
                if os.path.lexists(path):
                    os.rename(path, self._old / path.name)
            _sync(out.parent)
            for name in [*companions, out.name]:
                os.rename(self._new / name, out.with_name(name))
        _sync(out.parent)

    def _replace_at_once(self) -> bool:
        if os.path.lexists(self._out) and (self._out.is_dir() or self.draft.is_dir()):
            return _exchange(self.draft, self._out)
        os.replace(self.draft, self._out)
        return True

    def _clear(self) -> None:
        """Undo an unfinished commit, then remove the stage. If undoing fails, the stage stays."""
        out = self._out
        if os.path.exists(self._journal):
            if os.path.lexists(self.draft) and not os.path.lexists(out):
                for name in map(os.fsdecode, self._journal.read_bytes().split(b"\0")):
                    if not os.path.lexists(self._new / name):
                        with suppress(FileNotFoundError):
                            os.rename(out.with_name(name), self._new / name)
                for name in sorted(os.listdir(self._old), key=out.name.__eq__):
                    os.rename(self._old / name, out.with_name(name))
            self._journal.unlink()
        for parent, folders, _ in os.walk(self._folder):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    with suppress(OSError):
                        folder.chmod(0o700)  # a read-only folder cannot be emptied
        shutil.rmtree(self._folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path, wait: bool = False) -> Iterator[bool]:
    """Whether the folder is this user's and is now locked. A lock dies with its process."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        is_locked = False
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_locked = True
        yield is_locked and os.fstat(descriptor).st_uid == os.geteuid()
    finally:
        os.close(descriptor)


def _sync(path: Path) -> None:
    if path.is_dir():
        # Some systems cannot open or sync a folder.
        with suppress(OSError):
            _sync_opened(path, os.O_RDONLY)
    else:
        _sync_opened(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)


def _sync_opened(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, if the system and the file system can."""
    if sys.platform == "win32":
        return False
    import ctypes

    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(one, other, _EXCHANGE) == 0
