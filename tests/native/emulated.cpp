// The CUDA backend's own source, compiled for the host against shim/cuda_runtime.h.
#define SBNP_MAX_BLOCKS 2  // so that small inputs make each warp take several units
#include "cuda/launch.cu"
