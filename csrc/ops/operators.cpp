#include "ops/operators.h"

#include <sys/mman.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/task_builder.h"

namespace sbnp {
namespace {

using torch::stable::Tensor;
using torch::stable::detail::StableLibrary;

int64_t count(Sizes sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

Tensor allocate(const Arguments& arguments, const Shape& shape, int32_t dtype) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) {
    strides[dim - 1] = strides[dim] * std::max<int64_t>(shape[dim], 1);
  }
  AtenTensorHandle handle;
  if (aoti_torch_empty_strided(int64_t(shape.size()), shape.data(), strides.data(), dtype,
                               arguments.on_device->device_type, arguments.on_device->device_index,
                               &handle) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("sbnp_fast is out of memory for a result of shape " + describe(shape));
  }
  return Tensor(handle);
}

// A large result lands on fresh pages, and faulting in 4 KiB at a time takes longer than the
// lighter kernels do. NumPy gives the same advice.
void advise_huge_pages([[maybe_unused]] const Array& array) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (!array.on_cpu() || uintptr_t(count(array.sizes)) < kHugePage / 4) return;
  const auto begin = reinterpret_cast<uintptr_t>(array.tensor.const_data_ptr());
  const uintptr_t end = (begin + count(array.sizes) * array.tensor.element_size()) & -kHugePage;
  const uintptr_t first = (begin + kHugePage - 1) & -kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

// The outputs, or the wanted gradients. Those that autograd will sum are kept in full precision.
std::vector<std::optional<Array>> allocate_results(const Arguments& arguments) {
  const auto& slots = arguments.backward ? arguments.spec.inputs : arguments.spec.outputs;
  std::vector<std::optional<Array>> results(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    if (arguments.backward &&
        (!(arguments.options.wanted >> i & 1) || arguments.inputs[i].is_key())) {
      continue;
    }
    const Shape shape = arguments.shape_of(slots[i].role);
    int32_t dtype = dtype_code(arguments.result);
    if (arguments.backward) {
      const Array& input = arguments.inputs[i];
      dtype = count(input.sizes) == count(shape)      ? input.dtype
              : arguments.result == Storage::kFloat64 ? dtype
                                                      : dtype_code(Storage::kFloat32);
    }
    advise_huge_pages(results[i].emplace(allocate(arguments, shape, dtype)));
  }
  return results;
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  torch::stable::parallel_for(0, count, grain, body);
}

void compute(const Arguments& arguments, const std::vector<std::optional<Array>>& results) {
  const Spec& spec = arguments.spec;
  const auto& slots = arguments.backward ? spec.inputs : spec.outputs;
  if (count(arguments.shape) == 0) {
    // With no sticks the whole weight remains, and every sum is 0.
    for (size_t i = 0; i < slots.size(); ++i) {
      const bool one =
          slots[i].role == Role::kWeights && !arguments.backward && !arguments.options.log;
      if (results[i]) torch::stable::fill_(results[i]->tensor, one);
    }
    return;
  }
  TaskBuilder builder(arguments);
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    builder.read(&arguments.inputs[i], spec.inputs[i].role);
  }
  for (size_t i = 0; i < arguments.cotangents.size(); ++i) {
    const auto& cotangent = arguments.cotangents[i];
    builder.read(cotangent ? &*cotangent : nullptr, spec.outputs[i].role);
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    builder.write(results[i] ? &*results[i] : nullptr, slots[i].role);
  }
  // Torch's allocator reuses memory in stream order, so this may be freed once the launch is
  // queued.
  std::optional<Tensor> scratch;
  const auto allocate_scratch = [&](size_t bytes) {
    return scratch.emplace(allocate(arguments, {int64_t(bytes)}, aoti_torch_dtype_uint8()))
        .mutable_data_ptr();
  };
  spec.launch(builder.finish(),
              {current_stream(arguments.on_device->device_index), allocate_scratch, parallel_for},
              arguments.backward);
}

void call(const Spec& spec, bool backward, StableIValue* stack) {
  const Arguments arguments(spec, backward, stack);
  std::optional<torch::stable::accelerator::DeviceGuard> guard;
  if (!arguments.on_device->on_cpu()) guard.emplace(arguments.on_device->device_index);
  const auto results = allocate_results(arguments);
  compute(arguments, results);
  // An undefined tensor is None in Python.
  for (const auto& result : results) {
    *stack++ = torch::stable::detail::from(result ? result->tensor : Tensor());
  }
}

template <int Index, bool Backward>
void boxed(StableIValue* stack, uint64_t, uint64_t) {
  call(spec(Index), Backward, stack);
}

template <int... Index>
void implement(StableLibrary& library, std::integer_sequence<int, Index...>) {
  (library.impl(spec(Index).name.c_str(), boxed<Index, false>), ...);
  (library.impl((spec(Index).name + "_backward").c_str(), boxed<Index, true>), ...);
}

}  // namespace

void define_operators(StableLibrary& library) {
  for (int index = 0; index < kOperators; ++index) {
    library.def(spec(index).schema(false).c_str()).def(spec(index).schema(true).c_str());
  }
}

void implement_operators(StableLibrary& library) {
  implement(library, std::make_integer_sequence<int, kOperators>());
}

}  // namespace sbnp
