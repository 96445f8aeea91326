"""Writing files so that a reader never sees a part of one, and nobody's work is lost."""

import errno
import hashlib
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ucxdiag.errors import UserError
from ucxdiag.text import print_message

_DESCRIPTOR = re.compile(r"/proc/(\d+)(?:/task/\d+)?/fd/(\d+)")
_MAX_LINKS = 40
_SECONDS_FOR_READER = 5
_CHECKSUM_LINE = re.compile(rb"(?:#|<!--) ucxdiag (\w{12})(?: -->)?\n\Z")


def write_atomic(path: str | Path, data: bytes, *, mode: int | None = None) -> None:
    """Write `data` to `path`, keeping an existing file's permissions and a symbolic link.

    With `mode`, the file has no permissions beyond those at any moment.
    A device, a pipe or an open descriptor cannot be replaced, so it is appended to.
    """
    with _report_write_errors(path):
        if is_stream(path):
            with suppress(BrokenPipeError), open(_open_stream(path), "wb") as stream:
                stream.write(data)
            return
        target = _resolve_target(path)
        allowed = 0o7777 if mode is None else mode
        kept = stat.S_IMODE(target.stat().st_mode) & allowed if target.exists() else None
        with _temporary_sibling(target, 0o666 & allowed if kept is None else kept) as temporary:
            with open(temporary, "wb") as stream:
                if kept is not None:  # The umask may have taken some away.
                    os.fchmod(stream.fileno(), kept)
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(target)


def back_up(path: Path, new: bytes, *, copy: Path | None = None) -> None:
    """Copy a file that `new` is about to replace to FILE~, which module systems pass over.

    An earlier FILE~ becomes FILE.~N~, since it may be the only copy of a hand-written original.
    `copy` has the old content where the file has been replaced already.
    """
    if is_stream(path) or not path.is_file():
        return
    check_writable(path)
    backup = path.with_name(f"{path.name}~")
    with _report_write_errors(backup):
        old = (copy or path).read_bytes()
        if old in (b"", new):
            return
        if backup.is_symlink() or (backup.is_file() and backup.read_bytes() != old):
            names = (path.with_name(f"{path.name}.~{number}~") for number in count(1))
            backup.rename(next(name for name in names if not os.path.lexists(name)))
        write_atomic(backup, old, mode=path.stat().st_mode)
        shutil.copymode(path, backup)
    print_message(f"what {path} held is kept as {backup}")


def write_generated(directory: Path, files: Mapping[str, str], *, force: bool = False) -> None:
    """Write files into a directory, but without `force` never over one that someone has edited.

    Each gets a last line with its checksum, so it must be Markdown or take # comments. All the
    files are checked before any is written.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(f"cannot use {directory} as a directory: {cause}") from None
    for path in (directory / name for name in files):
        check_writable(path)
        if path.exists() and not force and not _is_unedited(path):
            raise UserError(
                f"{path} was edited, or not written by ucxdiag; name another directory with "
                "--output, or replace it with --force"
            )
    for name, text in files.items():
        data = text.encode(errors="backslashreplace") + b"\n"
        checksum_line = "<!-- ucxdiag {} -->\n" if name.endswith(".md") else "# ucxdiag {}\n"
        write_atomic(directory / name, data + checksum_line.format(_checksum(data)).encode())


def check_writable(path: str | Path) -> None:
    """Fail now, before a long run, if `write_atomic` would fail later. Changes nothing."""
    with _report_write_errors(path):
        if not is_stream(path):
            with _temporary_sibling(_resolve_target(path)) as temporary:
                temporary.write_bytes(b"\n")


def is_stream(path: str | Path) -> bool:
    """Whether the path is a device, a pipe or an open descriptor, which cannot be replaced."""
    given = Path(path)
    return given.is_char_device() or given.is_fifo() or _resolve_descriptor(given) is not None


def _resolve_descriptor(path: Path) -> tuple[int, int] | None:
    """Return the pid and the descriptor behind /dev/stdout, /dev/fd/3 or a link to one."""
    for _ in range(_MAX_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if match := _DESCRIPTOR.fullmatch(str(path)):
            return int(match[1]), int(match[2])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _open_stream(path: str | Path) -> int:
    process, number = _resolve_descriptor(Path(path)) or (0, 0)
    if process == int(os.readlink("/proc/self")):
        # Opening a batch log afresh would give it another file offset than the shell's.
        return os.dup(number)
    deadline = time.monotonic() + _SECONDS_FOR_READER
    while True:
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO or not Path(path).is_fifo():
                raise
            if time.monotonic() > deadline:
                raise UserError(f"cannot write {path}: it is a pipe that nothing reads") from None
            time.sleep(0.05)
        else:
            os.set_blocking(descriptor, True)
            return descriptor


def _resolve_target(path: str | Path) -> Path:
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise UserError(f"cannot write {path}: it is a directory")
    if not target.parent.is_dir():
        raise UserError(f"cannot write {path}: there is no directory {target.parent}")
    if target.exists() and not target.is_file():
        raise UserError(f"cannot write {path}: it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise UserError(f"cannot write {path}: it is read-only")
    return target


@contextmanager
def _temporary_sibling(target: Path, mode: int = 0o600) -> Iterator[Path]:
    # The name ends in .tmp so that a collector of *.prom or *.json never picks it up.
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")
    temporary.touch(mode & 0o777 | 0o600, exist_ok=False)
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _report_write_errors(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None


def _is_unedited(path: Path) -> bool:
    data = path.read_bytes() if path.is_file() else b""
    checksum_line = _CHECKSUM_LINE.search(data, max(0, len(data) - 64))
    return checksum_line is not None and checksum_line[1].decode() == _checksum(
        data[: checksum_line.start()]
    )


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
