"""The portable CPU path under clang, and on aarch64 under qemu."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from op_cases import CASES, assert_agree, some_cotangent

import sbnp_fast as sf
from sbnp_fast._math import noise

pytestmark = pytest.mark.slow

CSRC = Path(__file__).parents[2] / "csrc"
TOOLCHAINS = {"clang": ("clang++", []), "aarch64": ("aarch64-linux-gnu-g++", ["qemu-aarch64"])}
KERNELS = {"kl": "Kl", "rsample_log": "SampleLog", "log_prob": "LogProb", "cumprod": "Cumprod"}


@pytest.fixture(scope="module", params=TOOLCHAINS)
def program(request, build_directory, tmp_path_factory):
    compiler, emulator = TOOLCHAINS[request.param]
    if not all(map(shutil.which, [compiler, *emulator])) and not os.environ.get("CI"):
        pytest.skip(f"needs {compiler} {' '.join(emulator)}")
    binary = tmp_path_factory.mktemp(request.param) / "standalone"
    sources = [CSRC / "cpu" / f"{name}.cpp" for name in ("table", "transfer", "worker")]
    includes = [f"-I{path}" for path in (CSRC, build_directory, Path(torch.__path__[0], "include"))]
    command = [compiler, "-std=c++20", *includes]
    subprocess.run([*command, "-fsyntax-only", CSRC / "cpu" / "launch.cpp"], check=True)
    command += ["-O1", "-static", "-o", binary]
    subprocess.run([*command, Path(__file__).with_name("standalone.cpp"), *sources], check=True)
    return [*emulator, binary]


def run(program, kernel, backward, arrays, *key):
    shape, dtype = arrays[0].shape, arrays[0].dtype
    options = map(str, [kernel, int(backward), int(dtype == torch.float64), *shape, *key])
    data = torch.stack(arrays).numpy().tobytes()
    output = subprocess.run([*program, *options], input=data, capture_output=True, check=True)
    return list(torch.frombuffer(bytearray(output.stdout), dtype=dtype).view(-1, *shape))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_values_gradients_and_noise(program, dtype):
    for case in (case for case in CASES if case.name in KERNELS):
        inputs = case.inputs((40, 37), dtype)
        outputs, saved = run(program, KERNELS[case.name], False, inputs), inputs
        if case.name == "kl":  # its backward pass reads the slopes that follow it
            outputs, saved = outputs[:1], outputs[1:]
        cotangents = [some_cotangent(y) for y in outputs]
        gradients = run(program, KERNELS[case.name], True, saved + cotangents)
        assert_agree(outputs + gradients, case.evaluate(sf, inputs))
    ones = torch.ones(3, 100, dtype=dtype)
    u = noise.uniform(torch.tensor(-77), ones.shape, dtype)
    keyed = run(program, "SampleLog", False, [ones, ones, ones], -77)
    assert torch.equal(keyed[0], run(program, "SampleLog", False, [ones, ones, u])[0])
