// What was built and what this processor can run. It needs no torch, so it loads first.
#include <pybind11/pybind11.h>

namespace py = pybind11;

// The CPU libraries that this processor can run, best first. CMakeLists.txt has their flags.
static py::list usable_simd() {
  py::list names;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    names.append("avx512");
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) names.append("avx2");
#endif
  names.append("portable");
  return names;
}

PYBIND11_MODULE(_build_info, module) {
  module.attr("version") = SBNP_VERSION;
  module.attr("compiler") = SBNP_COMPILER;
  module.attr("cuda_version") = SBNP_CUDA_VERSION;
  module.attr("cuda_architectures") = SBNP_CUDA_ARCHITECTURES;
  module.def("usable_simd", usable_simd);
}
