// Causal attention over the paged KV pool: planned once a step on the host, run once a layer.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <span>

#include "base/bf16.h"
#include "engine/step.h"
#include "kv/layout.h"

namespace ridge::cuda {

struct AttentionOptions {
  int heads = 0;
  KvLayout layout;
  const Bf16* pool = nullptr;  // On the device; outlives the Attention.
  int pool_pages = 0;

  // The most that one step holds, and the longest sequence.
  int max_entries = 0;
  int max_tokens = 0;
  int max_context = 0;

  // Runs what Ampere and Ada run, even on Hopper.
  bool portable = false;
};

// What the host keeps of a plan. The kernels read the rest from the uploaded bytes.
struct AttentionPlan {
  size_t bytes = 0;  // How many to upload.
  int decode_tasks = 0;
  int prefill_tasks = 0;
};

// Device memory, aligned to 16 bytes. Row i belongs to the step's i-th new token; rows past its
// last, such as a graph's padding, are neither read nor written.
struct AttentionTensors {
  const std::byte* plan = nullptr;
  const Bf16* q = nullptr;  // [token][head][dim], already rotated.
  int q_stride = 0;         // Elements from token to token, a multiple of 8.
  Bf16* out = nullptr;      // [token][head][dim], dense.
};

// Belongs to the device that is current at construction. Its launches share a workspace, so they
// all go to one stream. The same step gives the same bits on the same model of GPU, but a row's
// rounding depends on the other entries, because they decide where its keys are split.
class Attention {
 public:
  // Throws if no kernel has the shape. Allocates up to 30 MB on the device.
  explicit Attention(const AttentionOptions& options);
  ~Attention();

  // Throws what the constructor would, before there is a pool.
  static void CheckShape(int heads, const KvLayout& layout);

  size_t max_plan_bytes() const;

  // Writes the step's page tables and division of work to the start of `staging`, which is aligned
  // to 16 bytes and holds max_plan_bytes().
  AttentionPlan Plan(const Step& step, std::span<std::byte> staging) const;

  // Queues one layer, whose K and V for the new tokens earlier kernels put in the pool.
  //
  // A step of one-token entries makes one launch whose grid and arguments depend on `layer` and
  // `tensors` alone, so a graph captured with one such plan replays any other.
  //
  // On Hopper the launches are programmatic dependents, and trigger theirs only after their own
  // wait. Before that wait they read the plan and the KV of earlier steps, so whatever writes
  // those must be complete by the time that the kernel ahead of this one starts.
  void Run(const AttentionPlan& plan, int layer, const AttentionTensors& tensors,
           cudaStream_t stream) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace ridge::cuda
