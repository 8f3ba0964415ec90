#include "ops/operators.h"

#include <sys/mman.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <array>
#include <list>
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

struct Result {
  std::optional<Array> array;  // empty if unwanted
  Role role;
};

// The outputs and slopes, or the gradients. What will be multiplied or summed is in full precision.
std::vector<Result> allocate_results(const Arguments& arguments) {
  const Spec& spec = arguments.spec;
  const int32_t full =
      dtype_code(arguments.result == Storage::kFloat64 ? Storage::kFloat64 : Storage::kFloat32);
  std::vector<Result> results;
  results.reserve(kMaxOutputs);
  const auto add = [&](Role role, bool wanted, auto choose_dtype) {
    Result& result = results.emplace_back(Result{std::nullopt, role});
    if (!wanted) return;
    const Shape shape = arguments.shape_of(role);
    advise_huge_pages(result.array.emplace(allocate(arguments, shape, choose_dtype(shape))));
  };
  if (arguments.backward()) {
    for (size_t i = 0; i < spec.inputs.size(); ++i) {
      const Array& input = arguments.inputs[i];
      add(spec.inputs[i].role, arguments.wants(i), [&](const Shape& shape) {
        return count(input.sizes) == count(shape) ? input.dtype : full;
      });
    }
  } else {
    for (const Slot& output : spec.outputs) {
      add(output.role, true, [&](const Shape&) { return dtype_code(arguments.result); });
    }
    for (size_t i = 0, slopes = spec.slopes(); i < slopes; ++i) {
      add(spec.slope_role(), arguments.wants(i), [&](const Shape&) { return full; });
    }
  }
  return results;
}

// Calls read(array, role) for each of the kernel's inputs, in order. A null array is zeros.
void for_each_input(const Arguments& arguments, auto read) {
  const Spec& spec = arguments.spec;
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    if (arguments.backward() && spec.inputs[i].kept == Kept::kSlope) continue;
    read(&arguments.inputs[i], spec.inputs[i].role);
  }
  for (const auto& slope : arguments.slopes) read(slope ? &*slope : nullptr, spec.slope_role());
  for (size_t i = 0; i < arguments.cotangents.size(); ++i) {
    const auto& cotangent = arguments.cotangents[i];
    read(cotangent ? &*cotangent : nullptr, spec.outputs[i].role);
  }
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  torch::stable::parallel_for(0, count, grain, body);
}

// False if the inputs' strides need more dimensions than the kernels have.
bool try_launch(const Arguments& arguments, const std::vector<Result>& results,
                auto prepare_input) {
  TaskBuilder builder(arguments);
  for_each_input(arguments, [&](const Array* input, Role role) {
    builder.read(prepare_input(input, role), role);
  });
  for (const auto& [array, role] : results) builder.write(array ? &*array : nullptr, role);
  const Task* task = builder.finish();
  if (!task) return false;
  // Torch's allocator reuses memory in stream order, so this may be freed once launches are queued.
  std::optional<Tensor> scratch;
  const auto allocate_scratch = [&](size_t bytes) {
    return scratch.emplace(allocate(arguments, {int64_t(bytes)}, aoti_torch_dtype_uint8()))
        .mutable_data_ptr();
  };
  arguments.spec.launch(
      *task, {current_stream(arguments.on_device->device_index), allocate_scratch, parallel_for});
  return true;
}

void compute(const Arguments& arguments, const std::vector<Result>& results) {
  if (count(arguments.shape) == 0) {
    // With no sticks the whole weight remains, and every sum is 0.
    const bool weighs = !arguments.backward() && !(arguments.options.flags & kLog);
    for (const auto& [array, role] : results) {
      if (array) torch::stable::fill_(array->tensor, weighs && role == Role::kWeights);
    }
    return;
  }
  if (try_launch(arguments, results, [](const Array* input, Role) { return input; })) return;
  // The general path, for odd layouts, goes by way of contiguous copies.
  std::list<Array> copies;
  const auto contiguous = [&](const Array* input, Role role) {
    if (!input || input->holds_one_value()) return input;
    Array& copy = copies.emplace_back(allocate(arguments, arguments.shape_of(role), input->dtype));
    torch::stable::copy_(copy.tensor, input->tensor);
    return &std::as_const(copy);
  };
  if (!try_launch(arguments, results, contiguous)) {
    throw std::logic_error("sbnp_fast: contiguous tensors did not fit a layout");
  }
}

void call(const Spec& spec, Entry entry, StableIValue* stack) {
  const Arguments arguments(spec, entry, stack);
  std::optional<torch::stable::accelerator::DeviceGuard> guard;
  if (!arguments.on_device->on_cpu()) guard.emplace(arguments.on_device->device_index);
  const std::vector<Result> results = allocate_results(arguments);
  compute(arguments, results);
  // An undefined tensor is None in Python.
  const size_t returned = entry == Entry::kForward ? spec.outputs.size() : results.size();
  for (size_t i = 0; i < returned; ++i) {
    *stack++ = torch::stable::detail::from(results[i].array ? results[i].array->tensor : Tensor());
  }
}

// Torch takes plain functions, so there is one for each entry of a table of up to this length.
constexpr int kMaxOperators = 32, kEntries = 3;

// Number N is entry N % kEntries of operator N / kEntries.
template <int N>
void boxed(StableIValue* stack, uint64_t, uint64_t) {
  call(specs()[N / kEntries], Entry(N % kEntries), stack);
}

template <int... N>
void for_each_entry(std::integer_sequence<int, N...>, auto use) {
  constexpr std::array kFunctions{boxed<N>...};
  for (size_t n = 0; n < specs().size() * kEntries; ++n) {
    const Spec& spec = specs()[n / kEntries];
    if (const auto entry = Entry(n % kEntries); spec.has(entry)) use(spec, entry, kFunctions.at(n));
  }
}

constexpr auto kAllEntries = std::make_integer_sequence<int, kMaxOperators * kEntries>();

}  // namespace

void define_operators(StableLibrary& library) {
  for_each_entry(kAllEntries, [&](const Spec& spec, Entry entry, auto) {
    library.def(spec.schema(entry).c_str());
  });
}

void implement_operators(StableLibrary& library) {
  for_each_entry(kAllEntries, [&](const Spec& spec, Entry entry, auto function) {
    library.impl(spec.name_of(entry).c_str(), function);
  });
}

}  // namespace sbnp
