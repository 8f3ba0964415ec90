"""The CPU kernels, and the CUDA kernels' source on the host, under AddressSanitizer and UBSan."""

import os
import subprocess
import sys
from pathlib import Path

import cmake
import pytest

HERE = Path(__file__).parent
LIBRARIES = ["sbnp_sanitized", "sbnp_emulated"]


@pytest.fixture(scope="module")
def libraries(build_directory):
    command = [Path(cmake.CMAKE_BIN_DIR, "cmake"), "--build", build_directory, "--target"]
    subprocess.run([*command, *LIBRARIES], check=True)
    return build_directory / "tests" / "native"


@pytest.mark.parametrize("name", LIBRARIES)
def test_agrees_with_the_cpu_kernels(name, libraries):
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={runtime}"], text=True).strip()
        for runtime in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python does not free everything at exit
        "PYTHONPATH": os.pathsep.join([str(HERE.parent / "ops"), str(HERE.parents[1])]),
    }
    command = [sys.executable, HERE / "replay.py", libraries / f"lib{name}.so"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-6000:]
    assert int(result.stdout.split()[0]) > 500
