// The operators. Schemas, checks, allocation, tracing and batching all follow from this table.
#pragma once

#include <string>
#include <vector>

#include "kernels/task.h"

namespace sbnp {

enum class Role {
  kElements,  // broadcasts to the call's shape
  kPrior,     // likewise, but has no sample dimensions in its gradient
  kNoise,     // u, of the call's shape or a scalar, or an int64 key
  kWeights,   // one longer along the axis, if the remainder is appended
  kTotal,     // one value per row, without sample dimensions
};

// What backward needs of an input. A slope is that of the last output.
enum class Kept { kItself, kSlope, kBoth };

struct Slot {
  const char* name;
  Role role = Role::kElements;
  Kept kept = Kept::kItself;
};

enum class Option { kSampleShape, kDim, kLast, kTerms, kLog, kLogParams, kKumaraswamyPrior };

// The operators that a Spec stands for.
//   name(inputs, options, dtype) -> outputs
//   name_with_slopes(inputs, options, dtype, wanted) -> outputs, slopes    if any are kept
//   name_backward(inputs, options, dtype, cotangents, slopes, wanted) -> gradients, not yet summed
enum class Entry { kForward, kWithSlopes, kBackward };

enum class Axis { kNone, kRequired, kOptional };  // kOptional takes a scalar as a row of one

struct Spec {
  std::string name;
  void (*launch)(const Task&, const Runtime&);
  Axis axis;
  std::vector<Slot> inputs;
  std::vector<Option> options;
  std::vector<Slot> outputs;

  // How many of the first inputs have their slopes kept.
  size_t slopes() const;
  Role slope_role() const {
    return outputs.back().role == Role::kTotal ? Role::kPrior : Role::kElements;
  }
  bool has(Entry entry) const { return entry != Entry::kWithSlopes || slopes(); }
  std::string name_of(Entry entry) const;
  std::string schema(Entry entry) const;
};

const std::vector<Spec>& specs();

// The table, for sbnp_fast/_operators/specs.py.
extern "C" __attribute__((visibility("default"))) const char* sbnp_specs_as_json();

}  // namespace sbnp
