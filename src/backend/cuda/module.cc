#include "backend/cuda/cuda_backend.h"
#include "engine/cuda_module.h"

const ridge::CudaModule ridge_cuda_module = {.make_backend = ridge::cuda::MakeBackend};
