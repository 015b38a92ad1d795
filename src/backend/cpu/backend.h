#pragma once

#include <memory>

#include "engine/backend.h"
#include "model/checkpoint.h"

namespace ridge::cpu {

// A backend on this host's cores. Launch only queues a step: Collect computes it, and its caller is
// one of the `options.threads`. It keeps no reference to `checkpoint`.
//
// A sequence's logits and KV are the same to the bit whatever its batch mates, chunks and pages and
// the number of threads. They differ by rounding between instruction sets.
std::unique_ptr<Backend> MakeBackend(const Checkpoint& checkpoint, const BackendOptions& options);

}  // namespace ridge::cpu
