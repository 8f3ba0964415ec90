// The element types that tensors hold. Arithmetic is in float or double.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include "kernels/task.h"
#include "math/pack.h"

namespace sbnp {

// Calls `use` with the operand's data, as a pointer to its own element type.
template <class Use>
SBNP_INLINE void with_elements(const Operand& operand, Use use) {
  switch (operand.storage) {
    case Storage::kFloat32:
      return use(static_cast<float*>(operand.data));
    case Storage::kFloat64:
      return use(static_cast<double*>(operand.data));
    case Storage::kFloat16:
      return use(static_cast<torch::headeronly::Half*>(operand.data));
    case Storage::kBFloat16:
      return use(static_cast<torch::headeronly::BFloat16*>(operand.data));
  }
}

}  // namespace sbnp
