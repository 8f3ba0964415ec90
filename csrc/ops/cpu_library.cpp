// Runs when a CPU library is loaded. Test builds take another namespace, to sit beside the real
// one.
#include "ops/operators.h"

#ifndef SBNP_NAMESPACE
#define SBNP_NAMESPACE sbnp_fast
#endif

void* sbnp::current_stream(int32_t) { return nullptr; }

// The extra level expands the name before torch's macros quote it.
#define SBNP_REGISTER(name)                                                \
  STABLE_TORCH_LIBRARY(name, library) { sbnp::define_operators(library); } \
  STABLE_TORCH_LIBRARY_IMPL(name, CPU, library) { sbnp::implement_operators(library); }

SBNP_REGISTER(SBNP_NAMESPACE)
