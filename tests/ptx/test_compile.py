"""NVRTC builds the kernels for every supported GPU."""

import re
import sys

import pytest

from benchmarks import machine_code
from envs.atari import BuildError
from envs.atari.kernel.sources import kernel_source
from envs.atari.runtime import kernels
from envs.native import nvrtc
from envs.native.cache import Source
from tests.helpers import LONG
from tests.ptx.stand_in import architecture_of, compiled, translation_of

pytestmark = pytest.mark.ptx
NOTHING = Source("a test", {"a.cu": 'extern "C" __global__ void nothing() {}'}, "a.cu")


@pytest.mark.parametrize(
    ("architecture", "game"),
    [(each, game) for each in (75, 80, 86, 89, 90, 100, 120) for game in (None, "pong")]
    if LONG
    else [(90, None), (90, "pong")],
)
def test_cubin_builds_without_spills_or_warnings(architecture, game):
    cubin, _, log = compiled(architecture, game and translation_of(game))
    assert architecture_of(cubin) == architecture
    spills = re.findall(r"(\d+) bytes spill", log)
    assert len(spills) >= 10 and set(spills) == {"0"}
    assert "warning" not in log


def test_the_kernels_use_no_function_that_the_oldest_gpu_lacks():
    options = [*kernels.CUDA_OPTIONS, "--fdevice-syntax-only"]
    for program in (None, translation_of("pong")):
        assert "warning" not in nvrtc.compile_source(kernel_source(program, cuda=True), 75, options).log
    newer = NOTHING._replace(files={"a.cu": "__global__ void sum(int* x) { *x = __reduce_add_sync(1, *x); }"})
    with pytest.raises(BuildError, match="__reduce_add_sync"):
        nvrtc.compile_source(newer, 75, options)


def test_a_translated_rom_keeps_its_consoles_address_in_a_register_and_its_branches_plain():
    counts = machine_code.count(compiled(90, translation_of("pong")).cubin)
    # With a plain shared variable there are over 400 reads, and without `elect` over 600 barriers.
    assert counts.instructions > 10_000 and 1 <= counts.base_reads <= 2 and 1 <= counts.barriers < 100


def test_a_build_for_another_architecture_or_compiler_is_not_reused(tmp_path, monkeypatch):
    built = []

    def compile_source(source, architecture, options):
        built.append((architecture, nvrtc.version()))
        return nvrtc.Compiled(repr(built[-1]).encode(), "", "")

    monkeypatch.setenv("RESIDENT_RL_CACHE", str(tmp_path))
    monkeypatch.setattr(nvrtc, "compile_source", compile_source)
    for version in [(12, 8), (13, 0), (12, 8)]:
        monkeypatch.setattr(nvrtc, "version", lambda version=version: version)
        for architecture in (86, 90, 86):
            assert nvrtc.module(NOTHING, architecture, []).get().read_bytes() == repr((architecture, version)).encode()
    assert len(built) == 4


def test_a_gpu_that_is_too_old_for_nvrtc():
    with pytest.raises(BuildError, match=r"sm_20.*torch for an older CUDA"):
        nvrtc.compile_source(NOTHING, 20, [])


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx_for_the_nearest_older_one(tmp_path, monkeypatch):
    from cuda.bindings import nvrtc as bindings

    monkeypatch.setenv("RESIDENT_RL_CACHE", str(tmp_path))
    monkeypatch.setattr(bindings, "nvrtcGetSupportedArchs", lambda: (0, [75, 90, 100, 120]))
    image = nvrtc.module(NOTHING, 103, []).get().read_bytes()
    assert b".target sm_100\n" in image and b".entry nothing" in image and image.index(b"\0") == len(image) - 1


def test_missing_bindings_or_a_missing_library(monkeypatch):
    from cuda.bindings import nvrtc as bindings

    def not_found():
        raise RuntimeError("libnvrtc.so not found")

    monkeypatch.setattr(bindings, "nvrtcVersion", not_found)
    with pytest.raises(BuildError, match=r"libnvrtc.*pip install cuda-bindings nvidia-cuda-nvrtc"):
        nvrtc.version()
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(BuildError, match="pip install cuda-bindings"):
        nvrtc.version()
