#include "backend/cuda/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "backend/cuda/attention/kernels.h"
#include "backend/cuda/attention/pool_maps.h"
#include "backend/cuda/runtime.h"
#include "base/error.h"

namespace ridge::cuda {
namespace {

// The workspace's size: three of the largest tasks for each multiprocessor.
constexpr int kPartialRowsPerMultiprocessor = 384;

Device CurrentDevice(bool portable) {
  int index = 0;
  Check(cudaGetDevice(&index), "name the current GPU");
  return OpenDevice(index, portable);
}

// A kernel, fitted to the device.
struct Phase {
  Phase(const AttentionKernel& chosen, const Device& device, int kv_heads) : kernel(chosen) {
    int shared_bytes = 0;
    Check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
                                 device.index),
          "describe the GPU");
    constexpr size_t kReservedBytes = 1024;  // By the driver, for each block.
    const int fit = static_cast<int>(shared_bytes / (kernel.shared_bytes + kReservedBytes));
    schedule = {
        .tiling = kernel.tiling,
        .kv_heads = kv_heads,
        .blocks = device.multiprocessors * std::min(fit, kernel.blocks_per_multiprocessor),
        .slots = device.multiprocessors * kPartialRowsPerMultiprocessor / kernel.tiling.rows};
  }

  size_t MaxTasks(size_t entries, size_t rows) const {
    const size_t tiles = entries + rows / kernel.tiling.rows;
    return schedule.blocks + schedule.slots + tiles * schedule.kv_heads;
  }

  AttentionKernel kernel;
  ScheduleOptions schedule;
};

// Cuts `entry`, whose first token is the step's `token`, into tasks that each take all the keys
// that their rows see.
void AddTiles(const StepEntry& entry, int token, int page_table, int group, int tile_rows,
              std::vector<Task>& tiles) {
  const int offset = entry.position - token;
  const int end_row = (token + entry.token_count()) * group;
  for (int row = token * group; row < end_row; row += tile_rows) {
    const int rows = std::min(tile_rows, end_row - row);
    tiles.push_back({.first_row = row,
                     .rows = rows,
                     .position_offset = offset,
                     .page_table = page_table,
                     .key_end = (row + rows - 1) / group + offset + 1});
  }
}

}  // namespace

struct Attention::State {
  explicit State(const AttentionOptions& given)
      : options(given),
        device(CurrentDevice(options.portable)),
        group(options.heads / options.layout.kv_heads),
        decode(DecodeKernel(options.layout.head_dim), device, options.layout.kv_heads),
        prefill(
            (device.hopper ? HopperPrefillKernel : PortablePrefillKernel)(options.layout.head_dim),
            device, options.layout.kv_heads) {
    const size_t rows = size_t{kPartialRowsPerMultiprocessor} * device.multiprocessors;
    partials = DeviceBuffer<float>(rows * PartialRowFloats(options.layout.head_dim));
    arrivals = ToDevice(std::vector<unsigned>(rows / kBandRows));
    if (device.hopper) maps = MapPool(options.pool, options.pool_pages, options.layout);
  }

  PoolMaps maps{};
  AttentionOptions options;
  Device device;
  int group;
  Phase decode;
  Phase prefill;
  DeviceBuffer<float> partials;
  DeviceBuffer<unsigned> arrivals;
};

Attention::Attention(const AttentionOptions& options) {
  CheckShape(options.heads, options.layout);
  state_ = std::make_unique<State>(options);
}

Attention::~Attention() = default;

void Attention::CheckShape(int heads, const KvLayout& layout) {
  if (layout.head_dim != 64 && layout.head_dim != 128) {
    throw Error(ErrorCode::kUnimplemented,
                "the model's head_dim is {}, but GPU attention takes 64 or 128; set `device: cpu`",
                layout.head_dim);
  }
  RIDGE_ASSERT(layout.kv_heads > 0 && heads >= layout.kv_heads && heads % layout.kv_heads == 0);
}

size_t Attention::max_plan_bytes() const {
  const AttentionOptions& options = state_->options;
  const size_t group = state_->group;
  const size_t entries = options.max_entries;
  const size_t tasks = state_->decode.MaxTasks(entries, entries * group) +
                       state_->prefill.MaxTasks(entries, options.max_tokens * group);
  return tasks * sizeof(Task) + entries * PagesFor(options.max_context) * sizeof(PageId);
}

// A plan is the decode tasks, the prefill tasks, and each entry's pages.
AttentionPlan Attention::Plan(const Step& step, std::span<std::byte> staging) const {
  const State& state = *state_;
  std::vector<Task> decode;
  std::vector<Task> prefill;
  int tokens = 0;
  int pages = 0;
  for (const StepEntry& entry : step.entries) {
    const bool single = entry.token_count() == 1;
    AddTiles(entry, tokens, pages, state.group,
             (single ? state.decode : state.prefill).kernel.tiling.rows, single ? decode : prefill);
    tokens += entry.token_count();
    pages += PagesFor(entry.end());
  }
  if (!decode.empty()) decode = Schedule(decode, state.decode.schedule);
  if (!prefill.empty()) prefill = Schedule(prefill, state.prefill.schedule);

  AttentionPlan plan{.decode_tasks = static_cast<int>(decode.size()),
                     .prefill_tasks = static_cast<int>(prefill.size())};
  const auto append = [&](const void* data, size_t bytes) {
    RIDGE_ASSERT(plan.bytes + bytes <= staging.size());
    std::memcpy(staging.data() + plan.bytes, data, bytes);
    plan.bytes += bytes;
  };
  const size_t task_words = (decode.size() + prefill.size()) * sizeof(Task) / sizeof(PageId);
  for (std::vector<Task>* tasks : {&decode, &prefill}) {
    for (Task& task : *tasks) {
      task.page_table += static_cast<int>(task_words);
      append(&task, sizeof(task));
    }
  }
  for (const StepEntry& entry : step.entries) {
    const size_t used = PagesFor(entry.end());
    RIDGE_ASSERT(used <= entry.pages.size());
    append(entry.pages.data(), used * sizeof(PageId));
  }
  return plan;
}

void Attention::Run(const AttentionPlan& plan, int layer, const AttentionTensors& tensors,
                    cudaStream_t stream) const {
  const State& state = *state_;
  const KvLayout& layout = state.options.layout;
  KernelArguments arguments{
      .tasks = reinterpret_cast<const Task*>(tensors.plan),
      .plan = reinterpret_cast<const int32_t*>(tensors.plan),
      .q = tensors.q,
      .out = tensors.out,
      .q_stride = tensors.q_stride,
      .out_stride = state.options.heads * layout.head_dim,
      .group = state.group,
      .scale = static_cast<float>(std::numbers::log2e / std::sqrt(layout.head_dim)),
      .pool = state.options.pool,
      .page_stride = layout.page_stride(),
      .layer_offset = layer * layout.layer_stride(),
      .value_offset = layout.value_offset(),
      .partials = state.partials.data(),
      .arrivals = state.arrivals.data()};
  const auto launch = [&](const Phase& phase) {
    void* pointers[] = {&arguments, const_cast<PoolMaps*>(&state.maps)};
    LaunchUntyped(phase.kernel.function,
                  {.grid = dim3(phase.schedule.blocks),
                   .block = dim3(phase.kernel.threads),
                   .shared_bytes = phase.kernel.shared_bytes,
                   .stream = stream,
                   .dependent = state.device.hopper},
                  pointers);
  };
  if (plan.decode_tasks > 0) launch(state.decode);
  arguments.tasks += plan.decode_tasks;
  if (plan.prefill_tasks > 0) launch(state.prefill);
}

}  // namespace ridge::cuda
