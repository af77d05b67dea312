"""A cap on the pages of shards that count as this process's, whatever datasets they belong to.

Schedulers that poll resident size, as Slurm may, would otherwise take a shuffled epoch for a leak.
"""

import weakref

from silo.dataset.shards.checked_file import CheckedFile
from silo.phrases import MIB
from silo.resources.usage import mapped_bytes

MAX_RESIDENT_BYTES = 160 * MIB
_READS_BETWEEN_LOOKS = 512


class ResidentPages:
    def __init__(self) -> None:
        self._files: dict[int, weakref.ref[CheckedFile]] = {}
        self._reads_left, self._at_release = 0, mapped_bytes()

    def watch(self, file: CheckedFile) -> None:
        key = id(file)
        self._files[key] = weakref.ref(file, lambda _: self._files.pop(key, None))

    def count_reads(self, reads: int) -> None:
        self._reads_left -= reads
        if self._reads_left < 0:
            self._reads_left = _READS_BETWEEN_LOOKS
            if mapped_bytes() - self._at_release > MAX_RESIDENT_BYTES:
                for reference in self._files.copy().values():
                    if file := reference():
                        file.release_pages()
                self._at_release = mapped_bytes()


resident_pages = ResidentPages()
