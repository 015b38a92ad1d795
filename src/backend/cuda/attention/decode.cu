// Attention for one token of each sequence, which is bound by reading the KV.
//
// A block's warps take turns along a task's keys, each with its own ring of copies in flight, and
// meet only at its end.
#include "backend/cuda/attention/kernels.h"
#include "backend/cuda/attention/softmax.cuh"

namespace ridge::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpThreads;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kStages = 3;
constexpr int kStageBytes = 8192;  // Of keys and their values.
constexpr int kRingBytes = kStages * kStageBytes;

constexpr int StageKeys(int head_dim) { return kStageBytes / (2 * head_dim * sizeof(Bf16)); }

// The four sums at `offset` in a row of a partial result. Few of a band's rows are in use here, so
// partial results are merged in strips, with which every thread has work and many loads are in
// flight.
template <int kDim>
struct Strip {
  __device__ static Strip Load(const float* row, int offset) {
    const float2 totals = *reinterpret_cast<const float2*>(row + kDim);
    return {*reinterpret_cast<const float4*>(row + offset), totals.x, totals.y};
  }

  // Merges the same row of `parts` results that lie `stride` floats apart, kBatch at a time.
  template <int kBatch>
  __device__ static Strip Merge(const float* row, int offset, int parts, int stride) {
    Strip total;
    for (int first = 0; first < parts; first += kBatch) {
      Strip strips[kBatch];
      Strip merged{.max = total.max};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < parts) strips[i] = Load(row + (first + i) * stride, offset);
      }
#pragma unroll
      for (const Strip& strip : strips) merged.max = fmaxf(merged.max, strip.max);
      merged.Add(total);
#pragma unroll
      for (const Strip& strip : strips) merged.Add(strip);
      total = merged;
    }
    return total;
  }

  // `other.max` is no larger than `max`.
  __device__ void Add(const Strip& other) {
    const float share = Exp2(other.max - max);
    weighted.x += share * other.weighted.x;
    weighted.y += share * other.weighted.y;
    weighted.z += share * other.weighted.z;
    weighted.w += share * other.weighted.w;
    sum += share * other.sum;
  }

  __device__ void Save(float* row, int offset) const {
    *reinterpret_cast<float4*>(row + offset) = weighted;
    if (offset == 0) *reinterpret_cast<float2*>(row + kDim) = {max, sum};
  }

  __device__ void Write(const KernelArguments& arguments, const Task& task, int row,
                        int offset) const {
    const float inverse = __fdividef(1, sum);
    Bf16* out = arguments.out + RowOffset<kDim>(task, row, arguments.group, arguments.out_stride);
    auto* pairs = reinterpret_cast<uint32_t*>(out + offset / 16 * 16 + offset % 16 / 2);
    pairs[0] = PackBf16(weighted.x * inverse, weighted.y * inverse);
    pairs[4] = PackBf16(weighted.z * inverse, weighted.w * inverse);
  }

  float4 weighted = {};
  float max = kLowestScore;
  float sum = 0;
};

// Merges the partial results that the warps left at the start of their rings, and then those of
// the task's parts if this is the last.
template <int kDim>
__device__ __forceinline__ void Finish(const KernelArguments& arguments, const Task& task,
                                       const float* rings) {
  constexpr int kRowFloats = PartialRowFloats(kDim);
  constexpr int kSlotFloats = kBandRows * kRowFloats;
  constexpr int kRowThreads = kDim / 4;
  const int offset = threadIdx.x % kRowThreads * 4;
  float* slots = arguments.partials + task.first_slot * kSlotFloats;

  __syncthreads();
#pragma unroll 1
  for (int row = threadIdx.x / kRowThreads; row < task.rows; row += kThreads / kRowThreads) {
    const auto strip = Strip<kDim>::template Merge<kWarps>(rings + row * kRowFloats, offset, kWarps,
                                                           kRingBytes / sizeof(float));
    if (task.parts == 1) {
      strip.Write(arguments, task, row, offset);
    } else {
      strip.Save(slots + task.part * kSlotFloats + row * kRowFloats, offset);
    }
  }
  __syncthreads();
  if (task.parts == 1) return;
  unsigned* arrivals = arguments.arrivals + task.first_slot;
  if (!__syncthreads_or(threadIdx.x == 0 && ArriveLast(arrivals, task.parts))) return;
#pragma unroll 1
  for (int row = threadIdx.x / kRowThreads; row < task.rows; row += kThreads / kRowThreads) {
    Strip<kDim>::template Merge<16>(slots + row * kRowFloats, offset, task.parts, kSlotFloats)
        .Write(arguments, task, row, offset);
  }
}

template <int kDim>
__device__ __forceinline__ void LoadQueries(const KernelArguments& arguments, const Task& task,
                                            Operand (&queries)[kDim / 16]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = FragmentRow(half);
    const auto* pairs = reinterpret_cast<const uint32_t*>(
        arguments.q + RowOffset<kDim>(task, row, arguments.group, arguments.q_stride));
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      queries[i / 2][i % 2 * 2 + half] = row < task.rows ? pairs[4 * i + Lane() % 4] : 0;
    }
  }
}

template <int kDim>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    Decode(const __grid_constant__ KernelArguments arguments) {
  constexpr int kKeys = StageKeys(kDim);
  constexpr int kTurnKeys = kWarps * kKeys;
  extern __shared__ __align__(128) std::byte rings[];
  const int warp = Warp();
  std::byte* ring = rings + warp * kRingBytes;
  const auto stage_keys = [&](int stage) {
    return SharedTile<kDim>{SharedAddress(ring) + stage * kStageBytes};
  };

  ForEachTask(arguments, [&](const Task& task) {
    const Bf16* keys = FirstKeys<kDim>(arguments, task);
    const auto fill = [&](int stage, const KeyPages<kKeys, kDim>& pages) {
      if (pages.present > 0) {
        pages.template Copy<kWarpThreads>(keys, arguments.page_stride, stage_keys(stage));
        pages.template Copy<kWarpThreads>(keys + arguments.value_offset, arguments.page_stride,
                                          stage_keys(stage).From(kKeys));
      }
      CommitCopies();
    };

    // Only the newest key and the queries come from the kernel ahead.
    const int newest = task.first_row / arguments.group + task.position_offset;
    const int begin = task.key_begin + warp * kKeys;
    Band<kDim> band[1];
    band[0].Start(arguments, task, 0);
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) {
      const int key = begin + stage * kTurnKeys;
      const KeyPages<kKeys, kDim> pages(arguments, task, key);
      if (key + kKeys > newest) AwaitPreviousKernel();
      fill(stage, pages);
    }
    AwaitPreviousKernel();
    ReleaseNextKernel();
    Operand queries[kDim / 16];
    LoadQueries<kDim>(arguments, task, queries);

    for (int key = begin, stage = 0; key < task.key_end; key += kTurnKeys) {
      const KeyPages<kKeys, kDim> ahead(arguments, task, key + kStages * kTurnKeys);
      AwaitCopies<kStages - 1>();
      __syncwarp();
      Accumulator<kKeys> scores[1] = {};
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        AddScores(&queries[step], stage_keys(stage), step, scores);
      }
      AddValues(scores, key, arguments.scale, stage_keys(stage).From(kKeys), band);
      __syncwarp();
      fill(stage, ahead);
      stage = (stage + 1) % kStages;
    }
    band[0].Save(reinterpret_cast<float*>(ring), task.rows);
    Finish<kDim>(arguments, task, reinterpret_cast<const float*>(rings));
  });
}

}  // namespace

AttentionKernel DecodeKernel(int head_dim) {
  return {.function = reinterpret_cast<const void*>(head_dim == 64 ? Decode<64> : Decode<128>),
          .threads = kThreads,
          .shared_bytes = kWarps * kRingBytes,
          .blocks_per_multiprocessor = kBlocksPerMultiprocessor,
          .tiling = {.rows = kBandRows,
                     .keys = kWarps * StageKeys(head_dim),
                     .task_cost = 4 * StageKeys(head_dim),
                     .split_cost = 10 * StageKeys(head_dim),
                     .merge_cost = 3 * StageKeys(head_dim) / 4}};
}

}  // namespace ridge::cuda
