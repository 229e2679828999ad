"""Ordinary machines: full disks, nodes with no compiler, forks, containers and macOS."""

import os

import pytest

from envs.atari import AtariEnv
from envs.atari.runtime import kernels
from envs.device import machine
from envs.native import cpp
from envs.native.cache import CacheEntry
from tests.helpers import ROOT, Forked


def test_a_build_that_was_cut_short_or_altered_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("RESIDENT_RL_CACHE", str(tmp_path))
    for damaged in (b"", b"who", b"whale"):
        CacheEntry("thing", [], lambda: b"whole", doing="Building").get().write_bytes(damaged)
        assert CacheEntry("thing", [], lambda: b"whole", doing="Building").get().read_bytes() == b"whole"


def test_a_warm_cache_needs_no_compiler_even_on_a_newer_cpu(monkeypatch):
    kernels.host_kernel()
    monkeypatch.setenv("PATH", "/nowhere")
    native = cpp.instruction_sets()[0]
    assert kernels.HostKernel(native)._launch
    monkeypatch.setattr(cpp, "instruction_sets", lambda: [("-march=next-year",), native])
    assert kernels.host_kernel.__wrapped__()._options == [*kernels.CPP_OPTIONS, *native]


def test_a_child_that_is_forked_after_threads_have_run_steps_its_env(tmp_path):
    kernels.host_kernel()
    (tmp_path / "fork.py").write_text(
        "import os, signal, torch\n"
        "from envs.atari import AtariEnv\n"
        "torch.set_num_threads(2)\n"
        "env = AtariEnv('pong', 4, num_threads=2, exact_resets=True)\n"
        "env.reset(seed=0), env.step(torch.ones(4).long())\n"
        "child = os.fork()\n"
        "signal.alarm(60)\n"
        "os.write(1, b'%d\\n' % env.step(torch.ones(4).long()).obs.float().sum())\n"
        "os.waitpid(child, 0) if child else os._exit(0)\n"
    )
    with Forked([tmp_path / "fork.py"], cwd=ROOT) as process:
        output, errors = process.communicate(timeout=120)
    first, second = output.split()
    assert first == second and "After a fork a kernel has one thread" in errors


@pytest.mark.parametrize(
    ("membership", "files", "variable", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, "", 64),
        ("0::/", {"cpu.max": "250000 100000"}, "", 3),
        ("0::/job/step", {"job/cpu.max": "200000 100000", "job/step/cpu.max": "max 100000"}, "8", 2),
        ("3:cpu,cpuacct:/outside", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, "", 4),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "5,1", 5),
    ],
)
def test_the_cores_respect_a_quota_and_openmps_variable(tmp_path, monkeypatch, membership, files, variable, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    for name, text in ({"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.usable_cores(root=tmp_path) == cores


def test_an_env_takes_no_more_threads_than_that(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert AtariEnv("pong", exact_resets=True)._engines[0].consoles.width == 1


def test_without_linuxs_calls_and_files_there_are_cores_and_memory(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert machine.usable_cores(root=tmp_path) == os.cpu_count()
    assert machine.free_host_memory(tmp_path) >= machine.free_host_memory() > 0
    assert AtariEnv("pong", exact_resets=True).reset(seed=0)[0].any()
