// The seam between the program and libridge_cuda.so, which is loaded only when a GPU is wanted.
#pragma once

#include <memory>

#include "engine/backend.h"
#include "model/checkpoint.h"

namespace ridge {

struct CudaModule {
  // Throws, naming the remedy, if the driver or the device cannot be used. The backend keeps no
  // reference to `checkpoint`.
  std::unique_ptr<Backend> (*make_backend)(const Checkpoint& checkpoint,
                                           const BackendOptions& options);
};

}  // namespace ridge

// The module's one exported symbol.
extern "C" __attribute__((visibility("default"))) const ridge::CudaModule ridge_cuda_module;
