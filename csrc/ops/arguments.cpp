#include "ops/arguments.h"

#include <algorithm>

namespace sbnp {
namespace {

using torch::stable::Tensor;
using torch::stable::detail::to;

std::string describe_device(const Array& array) {
  return array.on_cpu() ? "cpu" : "cuda:" + std::to_string(array.device_index);
}

bool same(Sizes sizes, const Shape& shape) {
  return std::equal(sizes.begin(), sizes.end(), shape.begin(), shape.end());
}

}  // namespace

std::string describe(Sizes sizes) {
  std::string text;
  for (int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

int32_t dtype_code(Storage storage) {
  static const int32_t kCodes[] = {aoti_torch_dtype_float32(), aoti_torch_dtype_float64(),
                                   aoti_torch_dtype_float16(), aoti_torch_dtype_bfloat16()};
  return kCodes[int(storage)];
}

Array::Array(Tensor source)
    : tensor(std::move(source)), sizes(tensor.sizes()), strides(tensor.strides()) {
  aoti_torch_get_dtype(tensor.get(), &dtype);
  aoti_torch_get_device_type(tensor.get(), &device_type);
  aoti_torch_get_device_index(tensor.get(), &device_index);
}

std::optional<Storage> Array::storage() const {
  for (int i = 0; i < 4; ++i) {
    if (dtype == dtype_code(Storage(i))) return Storage(i);
  }
  return std::nullopt;
}

bool Array::holds_one_value() const {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] != 1 && strides[dim] != 0) return false;
  }
  return true;
}

Arguments::Arguments(const Spec& spec, Entry entry, StableIValue* stack)
    : spec(spec), entry(entry) {
  // The stack's values are ours to free, so all are taken before any check can throw.
  std::vector<Tensor> tensors;
  std::vector<std::optional<Tensor>> optional_tensors;
  tensors.reserve(spec.inputs.size());
  for (size_t i = 0; i < spec.inputs.size(); ++i) tensors.push_back(to<Tensor>(*stack++));
  Shape sample_shape;
  int64_t dim = -1, last_mode = 0, terms = 0;
  for (Option option : spec.options) {
    const StableIValue value = *stack++;
    // clang-format off
    switch (option) {
      case Option::kSampleShape: sample_shape = to<Shape>(value); break;
      case Option::kDim: dim = to<int64_t>(value); break;
      case Option::kLast: last_mode = to<int64_t>(value); break;
      case Option::kTerms: terms = to<int64_t>(value); break;
      case Option::kLog: options.flags |= to<bool>(value) * kLog; break;
      case Option::kLogParams: options.flags |= to<bool>(value) * kLogParams; break;
      case Option::kKumaraswamyPrior: options.flags |= to<bool>(value) * kKumaraswamyPrior; break;
    }
    // clang-format on
  }
  const StableIValue dtype = *stack++;
  if (backward()) {
    optional_tensors.resize(spec.outputs.size() + spec.slopes());
    for (auto& tensor : optional_tensors) tensor = to<std::optional<Tensor>>(*stack++);
  }
  if (entry != Entry::kForward) options.wanted = uint32_t(to<int64_t>(*stack++));

  constexpr ScalarType kTypes[] = {ScalarType::Float, ScalarType::Double, ScalarType::Half,
                                   ScalarType::BFloat16};
  const auto* type = std::find(kTypes, kTypes + 4, to<ScalarType>(dtype));
  if (type == kTypes + 4) fail("dtype must be a floating-point type, got ", to<ScalarType>(dtype));
  result = Storage(type - kTypes);
  if (last_mode < 0 || last_mode > 2) {
    fail("last must be 0 (append), 1 (replace) or 2 (none), got ", last_mode);
  }
  last = Last(last_mode);
  if (last == Last::kReplace) options.flags |= kReplacesLast;
  if (terms < 0 || terms > INT32_MAX) fail("terms must be in [0, 2^31), got ", terms);
  options.terms = int(terms);

  inputs.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) fail(spec.inputs[i].name, " must be a tensor, got None");
    inputs.emplace_back(std::move(tensors[i]));
  }
  const auto off_cpu =
      std::find_if(inputs.begin(), inputs.end(), [](auto& x) { return !x.on_cpu(); });
  on_device = off_cpu == inputs.end() ? &inputs[0] : &*off_cpu;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Array& input = inputs[i];
    if (spec.inputs[i].role != Role::kNoise || !input.is_key()) {
      check_tensor(input, "", spec.inputs[i].name);
    } else if (!input.sizes.empty() || input.device_type != on_device->device_type ||
               input.device_index != on_device->device_index) {
      fail("a key in place of u must have shape [] on ", describe_device(*on_device), ", got ",
           describe(input.sizes), " on ", describe_device(input));
    }
  }
  find_shape(sample_shape, dim);

  if (!backward()) return;
  auto next = optional_tensors.begin();
  for (const Slot& output : spec.outputs) {
    cotangents.push_back(checked(*next++, "grad_", output.name, output.role));
  }
  for (size_t i = 0; next != optional_tensors.end(); ++i) {
    slopes.push_back(checked(*next++, "slope_", spec.inputs[i].name, spec.slope_role()));
    if (wants(i) && !slopes[i]) fail("slope_", spec.inputs[i].name, " must be a tensor, got None");
  }
}

std::optional<Array> Arguments::checked(std::optional<Tensor>& tensor, const char* prefix,
                                        const char* name, Role role) const {
  if (!tensor || !tensor->defined()) return std::nullopt;
  Array array(std::move(*tensor));
  check_tensor(array, prefix, name);
  if (const Shape expected = shape_of(role); !same(array.sizes, expected)) {
    fail(prefix, name, " must have shape ", describe(expected), ", got ", describe(array.sizes));
  }
  return array;
}

void Arguments::check_tensor(const Array& array, const char* prefix, const char* name) const {
  if (!array.storage()) {
    fail(prefix, name, " must be float16, bfloat16, float32 or float64, got ",
         array.tensor.scalar_type());
  }
  // As in torch, a CPU scalar may go with tensors on any device.
  if ((array.device_type != on_device->device_type ||
       array.device_index != on_device->device_index) &&
      !(array.on_cpu() && array.sizes.empty())) {
    fail(prefix, name, " must be on ", describe_device(*on_device), ", got ",
         describe_device(array));
  }
}

void Arguments::find_shape(const Shape& sample_shape, int64_t dim) {
  const auto describe_inputs = [&] {
    std::string text;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (spec.inputs[i].role == Role::kNoise) continue;
      text += (i ? ", " : "") + (spec.inputs[i].name + (" " + describe(inputs[i].sizes)));
    }
    return text;
  };
  const bool has_noise = spec.inputs.back().role == Role::kNoise;
  for (size_t i = 0; i < inputs.size() - has_noise; ++i) {
    const Sizes sizes = inputs[i].sizes;
    if (sizes.size() > shape.size()) shape.insert(shape.begin(), sizes.size() - shape.size(), 1);
    for (size_t from_end = 1; from_end <= sizes.size(); ++from_end) {
      int64_t& common = shape[shape.size() - from_end];
      const int64_t size = sizes[sizes.size() - from_end];
      if (common == 1) common = size;
      if (size != common && size != 1) fail("shapes must broadcast, got ", describe_inputs());
    }
  }

  if (spec.axis != Axis::kNone) {
    if (shape.empty() && spec.axis == Axis::kRequired) {
      fail("expected at least one dimension, got ", describe_inputs());
    }
    const int64_t rank = std::max<int64_t>(shape.size(), 1);
    if (dim < -rank || dim >= rank) {
      fail<std::out_of_range>("dim must be in [", -rank, ", ", rank - 1, "], got ", dim);
    }
    if (!shape.empty()) axis = int(sample_shape.size() + (dim + rank) % rank);
  }
  if (spec.inputs[0].role == Role::kWeights && shape.back()-- == 0) {
    fail("weights must have at least one entry on the last axis, got 0");
  }

  // The latent's KL comes from its first sample.
  const int64_t least = spec.axis == Axis::kNone ? 0 : 1;
  for (int64_t size : sample_shape) {
    if (size < least) {
      fail("sample_shape must hold sizes of at least ", least, ", got ", describe(sample_shape));
    }
  }
  sample_dims = int(sample_shape.size());
  shape.insert(shape.begin(), sample_shape.begin(), sample_shape.end());
  int64_t count = 2;  // leaves room for the remainders
  for (int64_t size : shape) {
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count)) {
      fail("the result must have under 2^62 elements, got shape ", describe(shape));
    }
  }
  if (has_noise && !inputs.back().sizes.empty() && !same(inputs.back().sizes, shape)) {
    fail("u must be a scalar or have the draw's shape ", describe(shape), ", got ",
         describe(inputs.back().sizes));
  }
}

Shape Arguments::shape_of(Role role) const {
  Shape sizes = shape;
  if (role == Role::kWeights && last == Last::kAppend) ++sizes[axis];
  if (role == Role::kTotal) sizes.pop_back();
  if (role == Role::kTotal || role == Role::kPrior) {
    sizes.erase(sizes.begin(), sizes.begin() + sample_dims);
  }
  return sizes;
}

}  // namespace sbnp
