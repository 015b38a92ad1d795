#pragma once

#include <memory>

#include "engine/backend.h"
#include "model/checkpoint.h"

namespace ridge::cuda {

// Loads `checkpoint` onto a GPU. The backend keeps no reference to it.
std::unique_ptr<Backend> MakeBackend(const Checkpoint& checkpoint, const BackendOptions& options);

}  // namespace ridge::cuda
