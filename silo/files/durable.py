"""File operations that a crash cannot leave half done."""

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from silo.errors import OutputError, ResourceError, SiloError


def write_failure(folder: object, error: OSError) -> SiloError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return ResourceError(
            f"{folder}: the disk is full ({error.strerror}). Free some space and run the same command again; "
            "finished shards are kept."
        )
    remedy = "Check its permissions, or write somewhere else."
    return OutputError(f"{folder}: cannot be written: {error.strerror or error}. {remedy}")


@contextlib.contextmanager
def writing(folder: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise write_failure(folder, error) from error


def temporary_name(work: Path, suffix: str = ".tmp") -> Path:
    return work / (uuid.uuid4().hex + suffix)


@contextlib.contextmanager
def synced(temporary: Path) -> Iterator[BinaryIO]:
    """Opens a new file for writing. Afterwards it is whole on the disk, or gone."""
    try:
        with temporary.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def synced_file(blocks: Iterable[bytes], work: Path) -> Path:
    """Writes a temporary file that a rename can put in place."""
    with synced(temporary := temporary_name(work)) as file:
        file.writelines(blocks)
    return temporary


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    with synced(temporary := temporary_name(path.parent)) as file:
        yield file
    temporary.replace(path)


def twin_of(source: Path, work: Path) -> Path:
    """Makes a temporary link to `source`, or a copy where the file system has no links."""
    temporary = temporary_name(work)
    try:
        os.link(source, temporary)
    except OSError:
        shutil.copyfile(source, temporary)
        sync(temporary)
    return temporary


def write_atomically(path: Path, blocks: Iterable[bytes], work: Path) -> None:
    synced_file(blocks, work).replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)
