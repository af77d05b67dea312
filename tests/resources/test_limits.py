import os

import pytest

from silo.resources.limits import detect_limits
from silo.resources.planner import Costs, make_plan
from support.texts import write

MIB, GIB = 2**20, 2**30
V2_MOUNT = "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
UNLIMITED_V1 = "9223372036854771712"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The limits on a made-up host of 96 cores with 200 of its 256 GiB free."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(96)), raising=False)

    def machine(files, environ=None):
        meminfo = f"MemTotal: {256 * MIB} kB\nMemFree: 1 kB\nMemAvailable: {200 * MIB} kB\n"
        for name, content in {"proc/meminfo": meminfo, **files}.items():
            write(tmp_path / name, str(content))
        return detect_limits(tmp_path, environ or {})

    return machine


def v2(path, files, mount=V2_MOUNT):
    groups = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    return {"proc/self/cgroup": f"0::{path}\n", "proc/self/mountinfo": mount, **groups}


def test_a_bare_host(machine):
    limits = machine({})
    assert (limits.memory_bytes, limits.cpus, limits.shm_bytes, limits.container) == (200 * GIB, 96, 0, "none")


def test_the_tightest_ancestor_binds(machine):
    files = {"job/memory.max": GIB, "job/memory.current": 100 * MIB, "job/cpu.max": "150000 100000"}
    limits = machine(
        v2("/job/step/task", files | {"job/step/task/memory.max": "max", "job/step/task/cpu.max": "max 100000"})
    )
    assert (limits.memory_bytes, limits.cpus) == (924 * MIB, 1.5)
    assert "job/memory.max" in limits.sources["memory"] and "job/cpu.max" in limits.sources["cpus"]


def test_a_large_but_full_ancestor_binds(machine):
    files = {"pod/memory.max": 8 * GIB, "pod/memory.current": 8 * GIB - 50 * MIB, "pod/own/memory.max": GIB}
    assert machine(v2("/pod/own", files)).memory_bytes == 50 * MIB


def test_file_cache_is_free_and_tmpfs_is_not(machine):
    stat = f"file {3700 * MIB}\nshmem {200 * MIB}\ninactive_file {2000 * MIB}\nactive_file {1500 * MIB}\n"
    files = {"memory.max": 4000 * MIB, "memory.current": 3900 * MIB, "memory.stat": stat}
    assert machine(v2("/", files)).memory_bytes == 3600 * MIB


def test_reclaimable_slab_is_free(machine):
    stat = f"slab {300 * MIB}\nslab_reclaimable {200 * MIB}\nslab_unreclaimable {100 * MIB}\n"
    assert (
        machine(v2("/", {"memory.max": GIB, "memory.current": 300 * MIB, "memory.stat": stat})).memory_bytes
        == 924 * MIB
    )


@pytest.mark.parametrize(("environ", "cpus"), [({"SLURM_CPUS_PER_TASK": "2"}, 2), ({}, 8)])
def test_slurms_memory_for_each_cpu(machine, environ, cpus):
    assert (
        machine({}, environ | {"SLURM_MEM_PER_CPU": "500", "SLURM_CPUS_ON_NODE": "8"}).memory_bytes == cpus * 500 * MIB
    )


@pytest.mark.parametrize(
    ("environ", "mebibytes"),
    [
        ({"SLURM_MEM_PER_GPU": "500", "SLURM_GPUS_ON_NODE": "2"}, 1000),
        ({"SLURM_MEM_PER_NODE": "4000", "SLURM_STEP_TASKS_PER_NODE": "8(x2),3"}, 500),
        ({"SLURM_MEM_PER_NODE": "4000", "SLURM_TASKS_PER_NODE": "8"}, 4000),
    ],
)
def test_slurms_memory_for_gpus_and_tasks(machine, environ, mebibytes):
    limits = machine({}, environ | {"SLURM_CPUS_PER_TASK": "1"})
    assert (limits.memory_bytes, limits.cpus) == (mebibytes * MIB, 1)


def test_where_one_kill_takes_every_process_the_plan_leaves_more_free(machine):
    plain, grouped = (
        machine(v2("/pod/own", {"pod/memory.max": GIB, "pod/own/memory.oom.group": flag})) for flag in (0, 1)
    )
    pools = [make_plan(limits, Costs(GIB, 0)).pool_bytes for limits in (plain, grouped)]
    assert (plain.oom_group, grouped.oom_group) == (False, True) and pools[0] - pools[1] > 60 * MIB


def test_memory_high_binds(machine):
    assert machine(v2("/", {"memory.max": 4 * GIB, "memory.high": GIB})).memory_bytes == GIB


def test_an_inherited_mount_in_a_new_namespace(machine):
    mount = "30 25 0:26 /../.. /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
    assert machine(v2("/", {"memory.max": GIB}, mount)).memory_bytes == GIB


def test_hybrid_docker_with_a_mounted_subtree(machine):
    limits = machine({
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/c1\n4:memory:/docker/c1/inner\n0::/\n",
        "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
        "2 0 0:2 /docker/c1 /sys/fs/cgroup/memory rw shared:1 - cgroup cgroup rw,memory\n"
        "3 0 0:3 /docker/c1 /sys/fs/cgroup/cpu\\040and\\040more rw - cgroup cgroup rw,cpu,cpuacct\n",
        "sys/fs/cgroup/unified/memory.max": MIB,
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 512 * MIB,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 300 * MIB,
        "sys/fs/cgroup/memory/memory.stat": f"total_cache {290 * MIB}\ntotal_inactive_file {200 * MIB}\n",
        "sys/fs/cgroup/memory/inner/memory.limit_in_bytes": UNLIMITED_V1,
        "sys/fs/cgroup/cpu and more/cpu.cfs_quota_us": 250000,
        "sys/fs/cgroup/cpu and more/cpu.cfs_period_us": 100000,
    })  # fmt: skip
    assert (limits.memory_bytes, limits.cpus) == (412 * MIB, 2.5)


def test_v1_shows_a_hidden_ancestor_in_its_statistics(machine):
    limits = machine({
        "proc/self/cgroup": "4:memory:/\n1:cpu:/\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": UNLIMITED_V1,
        "sys/fs/cgroup/memory/memory.stat": f"hierarchical_memory_limit {GIB}\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1,
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000,
    })  # fmt: skip
    assert (limits.memory_bytes, limits.cpus) == (GIB, 96)


def test_empty_and_odd_files_mean_no_limit(machine):
    limits = machine(v2("/", {"memory.max": "", "cpu.max": "0 0", "memory.stat": "odd"}, mount="nonsense\n"))
    assert (limits.memory_bytes, limits.cpus) == (200 * GIB, 96)


@pytest.mark.parametrize(
    ("files", "environ", "kind"),
    [
        ({".dockerenv": ""}, {}, "docker"),
        ({".dockerenv": "", "run/.containerenv": ""}, {}, "podman"),
        ({".dockerenv": ""}, {"KUBERNETES_SERVICE_HOST": "set"}, "kubernetes"),
        ({}, {"SLURM_JOB_ID": "42"}, "slurm"),
    ],
)
def test_container_kinds(machine, files, environ, kind):
    assert machine(files, environ).container == kind


def test_a_limit_that_only_the_environment_shows(machine):
    assert machine({}, {"AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "1024"}).memory_bytes == GIB
