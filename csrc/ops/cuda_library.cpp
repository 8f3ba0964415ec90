// Runs when the CUDA library is loaded, after a CPU library has defined the operators.
#include <torch/csrc/stable/tensor.h>

#include "ops/operators.h"

void* sbnp::current_stream(int32_t device_index) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device_index, &stream));
  return stream;
}

STABLE_TORCH_LIBRARY_IMPL(sbnp_fast, CUDA, library) { sbnp::implement_operators(library); }
