import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from setuptools.errors import SetupError

setup = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "setup.py"))
TORCH = Path(torch.__path__[0]).resolve()


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Stand-ins for nvcc and nvidia-smi, and a torch built for CUDA 12.8."""

    def install(name, output):
        program = tmp_path / "bin" / name
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\nprintf '{output}'\n")
        program.chmod(0o755)

    (tmp_path / "version.py").write_text("cuda = '12.8'")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in "TORCH_CUDA_ARCH_LIST", "SBNP_FAST_CUDA":
        monkeypatch.delenv(name, raising=False)
    return install


def test_finds_the_installed_torch():
    assert setup.find_torch() == TORCH


def test_architectures_come_from_the_list_or_the_gpu_or_the_default(toolkit, tmp_path, monkeypatch):
    def chosen():
        return setup.cuda_options(tmp_path)["SBNP_CUDA_ARCHITECTURES"]

    assert chosen() == ""
    toolkit("nvcc", "release 12.6, V12.6.85")
    assert chosen() == "75-real;80-real;90"
    toolkit("nvidia-smi", "8.6\\n8.6\\n8.9\\n")
    assert chosen() == "86-real;89-real"
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "Ada 9.0a;12.0+PTX")
    assert chosen() == "89;90a-real;120"
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "sm_90")
    with pytest.raises(SetupError, match="got 'sm_90'"):
        chosen()


def test_a_mismatched_nvcc_is_explained(toolkit, tmp_path):
    toolkit("nvcc", "release 13.0, V13.0.88")
    with pytest.raises(SetupError, match=r"CUDA 13\.0, but torch was built for CUDA 12\.8"):
        setup.cuda_options(tmp_path)
