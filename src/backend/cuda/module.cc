#include "backend/cuda/cuda_backend.h"
#include "engine/cuda_module.h"

const ridge::CudaModule ridge_cuda_module = {
    .make_backend = [](const ridge::Checkpoint& checkpoint, const ridge::BackendOptions& options) {
      return ridge::cuda::MakeBackend(checkpoint.shape(), checkpoint.weights(), options);
    }};
