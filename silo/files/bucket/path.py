"""An object or a prefix in a bucket, with as much of `pathlib.Path`'s interface as silo uses."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from silo.errors import OptionError
from silo.files.bucket import client
from silo.files.bucket.side_by_side import Result, for_each
from silo.phrases import MIB

# A Path keeps only one of the two slashes.
_URL = re.compile(r"(?P<scheme>s3|gs)://?(?P<bucket>[^/]*)/?(?P<key>.*)", re.DOTALL)


def is_remote(name: str) -> bool:
    return name.startswith(("s3:/", "gs:/"))


@dataclass(frozen=True)
class RemotePath:
    scheme: str
    bucket: str
    key: str

    @classmethod
    def parse(cls, url: str) -> "RemotePath":
        found = _URL.fullmatch(url)
        if not found or not re.fullmatch(r"[\w.-]+", found["bucket"]):
            raise _holds_settings()
        return cls(found["scheme"], found["bucket"], found["key"].rstrip("/"))

    @classmethod
    def typed(cls, url: str) -> "RemotePath":
        """Parses and checks an address that a user gave. One from a listing may hold anything."""
        path = cls.parse(url)
        if re.search(r"\?[\w-]+=", path.key):
            raise _holds_settings()
        if path.key and {"", ".", ".."} & set(path.key.split("/")):
            raise OptionError(f"{url}: expected a key without '//', '.' or '..'")
        return path

    def __str__(self) -> str:
        return f"{self.scheme}://{self._path}"

    __fspath__ = __str__

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.scheme, self.bucket, f"{self.key}/{name}" if self.key else name)

    @property
    def _path(self) -> str:
        return f"{self.bucket}/{self.key}" if self.key else self.bucket

    def request(self, action: Callable[[Any, str], Result]) -> Result:
        """Calls `action` with the file system and this path in it, and again after a fault that may pass."""
        return client.request(self.scheme, self.bucket, str(self), lambda system: action(system, self._path))

    def is_file(self) -> bool:
        return bool(self.key) and self.request(lambda system, path: system.get_file_info(path).is_file)

    exists = is_file

    def is_dir(self) -> bool:
        return bool(self.children())

    def absolute(self) -> "RemotePath":
        return self

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self.scheme, self.bucket, self.key.rpartition("/")[0])

    def with_name(self, name: str) -> "RemotePath":
        return RemotePath(self.scheme, self.bucket, self.key.removesuffix(self.name) + name)

    def sizes(self) -> dict[str, int]:
        """Gives the size of every object under this prefix, by its name from here."""
        return {name: entry.size for name, entry in self._listing(recursive=True).items() if entry.is_file}

    def children(self) -> dict[str, bool]:
        """Gives the names just under this prefix, and whether each is an object."""
        return {name: entry.is_file for name, entry in self._listing(recursive=False).items()}

    def _listing(self, recursive: bool) -> dict[str, Any]:
        from pyarrow import fs

        found = self.request(lambda system, path: system.get_file_info(fs.FileSelector(path, True, recursive)))
        if not found:
            self.require_bucket()
        # A name may be both an object and a prefix.
        return {entry.path[len(self._path) + 1 :]: entry for entry in sorted(found, key=lambda entry: entry.is_file)}

    def require_bucket(self) -> None:
        """Checks that the bucket exists, since a missing one looks like a missing object.

        A key that may not ask passes.
        """
        from pyarrow import fs

        try:
            kind = self.request(lambda system, _: system.get_file_info(self.bucket).type)
        except client.Refused:
            return
        if kind == fs.FileType.NotFound:
            raise client.no_bucket(self.scheme, self.bucket)

    def stamp(self) -> str:
        """Gives the size, and what changes with the content."""

        def look(system: Any, path: str) -> str:
            with system.open_input_file(path) as file:
                tags = {name.lower(): value.decode() for name, value in file.metadata().items()}
                return f"{file.size()}:{tags.get('etag') or system.get_file_info(path).mtime_ns}".replace('"', "")

        return self.request(look)

    def read_bytes(self) -> bytes:
        def read(system: Any, path: str) -> bytes:
            with system.open_input_file(path) as file:
                return file.read()

        return self.request(read)

    def write_bytes(self, content: bytes) -> None:
        self.write(lambda: [content])

    def write(self, blocks: Callable[[], Iterable[bytes]]) -> None:
        """Uploads an object, on a thread that no Ctrl-C reaches. `blocks` is called anew if the upload starts again."""

        def upload(system: Any, path: str) -> None:
            stream = system.open_output_stream(path, compression=None)
            try:
                for block in blocks():
                    stream.write(block)
                stream.close()
            except BaseException:
                _abandon(stream)
                raise

        for_each(self.request, [upload])

    def upload(self, file: IO[bytes], heartbeat: Callable[[], None] = lambda: None) -> None:
        def blocks() -> Iterator[bytes]:
            file.seek(0)
            while block := file.read(8 * MIB):
                heartbeat()
                yield block

        self.write(blocks)

    def copy_to(self, other: "RemotePath") -> None:
        self.request(lambda system, path: system.copy_file(path, other._path))

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self.request(lambda system, path: system.delete_file(path))
        except FileNotFoundError:
            if not missing_ok:
                raise


def _abandon(stream: Any) -> None:
    """Arrow cannot call an upload off. Closing it, or collecting it even at exit, would publish the parts so far."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))


def _holds_settings() -> OptionError:
    """Builds the error for an address with settings in it.

    The address is not repeated, since what is wrong with it may be a secret.
    """
    return OptionError(
        "expected an address such as s3://bucket/folder, without credentials or settings. Give those in "
        "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL."
    )
