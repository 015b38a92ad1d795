#pragma once

#include <memory>

#include "engine/backend.h"
#include "model/shape.h"
#include "model/tensor.h"

namespace ridge::cuda {

// Loads a model onto a GPU. The backend keeps no reference to the arguments.
std::unique_ptr<Backend> MakeBackend(const ModelShape& shape, const WeightViews& weights,
                                     const BackendOptions& options);

}  // namespace ridge::cuda
