// Registers every operator of the table with torch.
#pragma once

#include <torch/csrc/stable/library.h>

namespace sbnp {

void define_operators(torch::stable::detail::StableLibrary& library);
void implement_operators(torch::stable::detail::StableLibrary& library);

// Torch's current stream on a device, or null on the CPU. Each library defines it.
void* current_stream(int32_t device_index);

}  // namespace sbnp
