"""The limits that control groups, version 1 or 2, put on a process."""

import glob
import math
import os
from pathlib import PurePosixPath
from typing import NamedTuple

from watchtrain.common.procfs import figure, read

# What the kernel cannot take back without swap. The page cache is left out, and /dev/shm is not.
_HELD = {
    1: (b"total_rss ", b"total_shmem "),
    2: (b"anon ", b"shmem ", b"pagetables ", b"slab_unreclaimable "),
}
_LIMIT_FILES = {1: "memory.limit_in_bytes", 2: "memory.max"}
_EVENT_FILES = {1: "memory.oom_control", 2: "memory.events"}


class Mount(NamedTuple):
    version: int
    controllers: list[str]
    root: str  # the group that the mount point shows
    point: str


class MemoryLimit(NamedTuple):
    version: int
    folder: str
    limit_bytes: int

    def held_bytes(self) -> int | None:
        stat = read(f"{self.folder}/memory.stat")
        return sum(figure(stat, name) or 0 for name in _HELD[self.version]) if stat else None


class Limits(NamedTuple):
    memory: list[MemoryLimit]  # the innermost first
    cpu_cores: float
    oom_counters: list[str]  # the files that count this job's OOM kills


def mounts(proc: str = "/proc") -> list[Mount]:
    found = []
    for line in os.fsdecode(read(f"{proc}/self/mountinfo")).splitlines():
        place, _, kind = (part.split(" ") for part in line.partition(" - "))
        if kind[0] in ("cgroup", "cgroup2"):
            root, point = (os.fsencode(path).decode("unicode_escape") for path in place[3:5])
            found.append(Mount(1 if kind[0] == "cgroup" else 2, kind[-1].split(","), root, point))
    return found


def limits_of(pid: int, mounted: list[Mount], machine_bytes: int, proc: str = "/proc") -> Limits | None:
    """None if the process is gone. A limit beyond the machine's memory is none."""
    membership = os.fsdecode(read(f"{proc}/{pid}/cgroup"))
    if not membership:
        return None
    version, folders = _ancestry(pid, membership, "memory", mounted)
    memory = []
    for folder in folders:
        limit = read(f"{folder}/{_LIMIT_FILES[version]}").strip()
        # A container cannot see the groups above its own. The true root has no limit, and is slow to read.
        if version == 1 and folder == folders[-1] and not os.path.exists(f"{folder}/release_agent"):
            limit = b"%d" % (figure(read(f"{folder}/memory.stat"), b"hierarchical_memory_limit ") or 0)
        if limit.isdigit() and 0 < int(limit) < machine_bytes:
            memory.append(MemoryLimit(version, folder, int(limit)))
    counting = [folder for folder in folders if os.path.exists(f"{folder}/{_EVENT_FILES[version]}")]
    # A scheduler removes a task's own group as soon as it is dead; the limited one above it lasts longer.
    counting = list(dict.fromkeys(counting[:1] + [limit.folder for limit in memory[:1]]))
    counters = [f"{folder}/{_EVENT_FILES[version]}" for folder in counting] or [f"{proc}/vmstat"]
    version, folders = _ancestry(pid, membership, "cpu", mounted)
    return Limits(memory, min((_quota_cores(version, one) for one in folders), default=math.inf), counters)


def _ancestry(pid: int, membership: str, controller: str, mounted: list[Mount]) -> tuple[int, list[str]]:
    """The folders of the process's group and of those above it."""
    entries = (line.split(":", 2) for line in membership.splitlines())
    paths = {name: PurePosixPath(path) for _, names, path in entries for name in names.split(",")}
    version = 1 if controller in paths else 2
    path = paths.get(controller, paths.get(""))
    for mount in mounted[::-1]:  # a later mount hides an earlier one
        fits = mount.version == version and (version == 2 or controller in mount.controllers)
        if fits and path and (inside := _below_mount(pid, path, mount)):
            return version, [str(mount.point / part) for part in (inside, *inside.parents)]
    return version, []


def _below_mount(pid: int, group: PurePosixPath, mount: Mount) -> PurePosixPath | None:
    """Where a process's group lies below the mount point; None if the mount does not show it."""
    root = PurePosixPath(mount.root)
    if group.is_relative_to(root):
        inside = group.relative_to(root)
        return None if ".." in inside.parts else inside
    # In a cgroup namespace, a mount of a group above the namespace's own has a root such as `/..`, and
    # the names in between are hidden. enroot mounts it so. The group is the one that lists the process.
    hidden = root.parts.count("..") - group.parts.count("..")
    if hidden <= 0 or set(root.parts[1:]) != {".."}:
        return None
    known = [glob.escape(name) for name in group.parts[1:] if name != ".."]
    for found in glob.iglob(os.path.join(*["*"] * hidden, *known, "cgroup.procs"), root_dir=mount.point):
        if b"%d" % pid in read(f"{mount.point}/{found}").split():
            return PurePosixPath(found).parent
    return PurePosixPath()


def _quota_cores(version: int, folder: str) -> float:
    names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if version == 1 else ("cpu.max",)
    words = [word for name in names for word in read(f"{folder}/{name}").split()]
    return int(words[0]) / int(words[1]) if len(words) == 2 and words[0].isdigit() else math.inf
