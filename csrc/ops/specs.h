// The operators. Schemas, checks, allocation and the backward operators all follow from this table.
#pragma once

#include <string>
#include <vector>

#include "kernels/task.h"

namespace sbnp {

enum class Role {
  kElements,  // broadcasts to the call's shape
  kPrior,     // likewise, but has no sample dimensions in its gradient
  kNoise,     // u, of exactly the call's shape, or an int64 key
  kWeights,   // one longer along the axis, if the remainder is appended
  kTotal,     // one value per row, without sample dimensions
};

struct Slot {
  const char* name;
  Role role = Role::kElements;
};

enum Option { kSampleShape, kDim, kLast, kTerms, kLog, kLogParams, kKumaraswamyPrior };

enum class Axis { kNone, kRequired, kOptional };  // kOptional takes a scalar as a row of one

struct Spec {
  std::string name;
  void (*launch)(const Task&, const Runtime&, bool backward);
  Axis axis;
  std::vector<Slot> inputs;
  std::vector<Option> options;
  std::vector<Slot> outputs;

  // name(inputs, options, dtype) -> outputs
  // name_backward(inputs, options, dtype, cotangents, wanted) -> gradients, not yet summed to size
  std::string schema(bool backward) const;
};

constexpr int kOperators = 12;
const Spec& spec(int index);

}  // namespace sbnp
