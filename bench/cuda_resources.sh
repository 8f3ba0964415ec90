#!/usr/bin/env bash
# Prints each CUDA kernel's registers and spills, from the compiler. Needs `make build`, and no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."
torch=$(.venv/bin/python -c "import torch; print(torch.__path__[0])")
nvcc -std=c++20 -O3 -arch="sm_${1:-90}" -cubin -Xptxas=-v -o build/kernels.cubin \
  -Icsrc -Ibuild/cmake -isystem "$torch/include" csrc/cuda/launch.cu 2>&1 | c++filt |
  awk '/Compiling entry/ { match($0, /Pass<[^>]*>, [a-z]*, [a-z]*/); name = substr($0, RSTART, RLENGTH); first = 1 }
       /spill stores/ && first { stack = $1; spills = $5; first = 0 }
       /Used [0-9]+ registers/ { printf "%-50s %3d registers, %3d B stack, %3d B spilled\n", name, $5, stack, spills }' |
  sed 's/Pass<sbnp:://; s/, false>,/ forward/; s/, true>,/ backward/; s/, true/ direct/; s/, false//' | sort
