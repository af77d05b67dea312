"""Reads this process's control groups: v1, v2 or a mix of both, through every visible ancestor."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Level:
    """One control group's folder."""

    folder: Path
    version: int

    def words(self, name: str) -> list[str]:
        return read_text(self.folder / name).split()

    def number(self, name: str) -> int | None:
        words = self.words(name)
        return int(words[0]) if words and words[0].isdigit() else None

    def table(self, name: str) -> dict[str, int]:
        words = self.words(name)
        return {key: int(value) for key, value in zip(words[::2], words[1::2], strict=False) if value.isdigit()}

    def memory_limit(self) -> tuple[int, Path] | None:
        """Gives the limit and the file that states it. memory.high never kills, but past it a run crawls."""
        names = ("memory.max", "memory.high") if self.version == 2 else ("memory.limit_in_bytes",)
        limits = [(limit, self.folder / name) for name in names if (limit := self.number(name)) is not None]
        if self.version == 1:
            # The only sight of ancestors that a namespace hides.
            inherited = self.table("memory.stat").get("hierarchical_memory_limit")
            if inherited is not None and all(inherited < limit for limit, _ in limits):
                return inherited, self.folder / "memory.stat"
        return min(limits, key=lambda found: found[0], default=None)

    def memory_used(self) -> int:
        """Gives the group's usage, less the file cache and the slab that the kernel can reclaim.

        Pages of tmpfs count as used, since they are not on the file lists.
        """
        usage = self.number("memory.current" if self.version == 2 else "memory.usage_in_bytes") or 0
        stat = self.table("memory.stat")
        prefix = "" if self.version == 2 else "total_"
        reclaimable = (f"{prefix}inactive_file", f"{prefix}active_file", "slab_reclaimable")
        return max(0, usage - sum(stat.get(name, 0) for name in reclaimable))

    def cpu_quota(self) -> tuple[float, Path] | None:
        if self.version == 2:
            name, words = "cpu.max", self.words("cpu.max")
        else:
            name, words = "cpu.cfs_quota_us", self.words("cpu.cfs_quota_us") + self.words("cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            return int(words[0]) / int(words[1]), self.folder / name
        return None


def read_text(path: Path) -> str:
    """Gives a kernel file's text, or nothing where this kernel or sandbox lacks it."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def levels(controller: str, root: Path) -> list[Level]:
    """Gives the groups that bind this process for `controller`, from its own upwards."""
    own: dict[int, str] = {}
    for line in read_text(root / "proc/self/cgroup").splitlines():
        if line.count(":") >= 2:
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own[1] = path
            elif not controllers:
                own[2] = path
    # A hybrid host lists both. The controller works in v1 if it is named there.
    version = 1 if 1 in own else 2
    folders: list[Path] = []
    for subtree, mount_point in _mounts(controller, version, root):
        group = PurePosixPath(own.get(version, "/"))
        below = group.relative_to(subtree).parts if group.is_relative_to(subtree) else ()
        if ".." in below:
            below = ()
        top = root / mount_point.lstrip("/")
        folders += [top.joinpath(*below[:depth]) for depth in range(len(below), -1, -1)]
    return [Level(folder, version) for folder in dict.fromkeys(folders)]


def _mounts(controller: str, version: int, root: Path) -> list[tuple[str, str]]:
    """Lists the mounted subtree and the mount point of each mount of the controller's hierarchy."""
    found = []
    for line in read_text(root / "proc/self/mountinfo").splitlines():
        before, _, after = line.partition(" - ")
        mount, filesystem = before.split(), after.split()
        if len(mount) < 5 or len(filesystem) < 3:
            continue
        holds_controller = filesystem[0] == "cgroup" and controller in filesystem[2].split(",")
        if filesystem[0] == "cgroup2" if version == 2 else holds_controller:
            found.append((_unescape(mount[3]), _unescape(mount[4])))
    return found or [("/", "/sys/fs/cgroup" if version == 2 else f"/sys/fs/cgroup/{controller}")]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
