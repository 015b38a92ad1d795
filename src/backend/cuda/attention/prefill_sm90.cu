// Attention for chunks of prompts, on Hopper.
//
// One warpgroup fetches queries, keys and values, running ahead into the block's next task. Two
// more compute, each on half of the rows. They take turns at the tensor cores, and each works out
// one tile's weights while the tile before is multiplied by its values.
#include "backend/cuda/attention/hopper.cuh"
#include "backend/cuda/attention/kernels.h"
#include "backend/cuda/attention/pool_maps.h"
#include "backend/cuda/attention/softmax.cuh"

namespace ridge::cuda {
namespace {

constexpr int kComputeWarps = 2 * kGroupWarps;
constexpr int kThreads = kGroupThreads + kComputeWarps * kWarpThreads;
constexpr int kQueryThreads = 2 * kWarpThreads;
constexpr int kRows = kComputeWarps * kBandRows;
constexpr int kKeys = 128;
constexpr int kStages = 2;
constexpr int kPanelBytes = kKeys * kPanelRowBytes;
static_assert(PoolMaps::kBoxDims == kPanelColumns);

// Tiles of keys, or of values.
template <int kDim>
struct Ring {
  static constexpr int kTileBytes = kKeys * kDim * sizeof(Bf16);

  __device__ uint32_t Tile(unsigned item) const { return SharedAddress(tiles[item % kStages]); }

  std::byte tiles[kStages][kTileBytes];
};

template <int kDim>
struct Shared {
  Ring<kDim> keys;
  Ring<kDim> values;
  Bf16 queries[kRows][kDim];
  Channel<kStages> key_channel;
  Channel<kStages> value_channel;
  Channel<1> query_channel;
};

// One warp fetches the keys or the values, which lie `offset` elements into each page. Each lane
// has one panel of one page.
template <int kDim>
__device__ __forceinline__ void FetchTiles(const KernelArguments& arguments, const PoolMaps& maps,
                                           size_t offset, Ring<kDim>& ring,
                                           Channel<kStages>& channel) {
  constexpr int kTilePages = kKeys / kPageTokens;
  constexpr int kHeadStride = kPageTokens * kDim;
  const int row = Lane() % kTilePages * kPageTokens;
  const int panel = Lane() / kTilePages;
  const int page_heads = arguments.page_stride / kHeadStride;
  const int first_head = offset / kHeadStride;
  unsigned item = 0;
  ForEachTask(arguments, [&](const Task& task) {
    for (int key = task.key_begin + row; key - row < task.key_end; key += kKeys, ++item) {
      const int page =
          __ldg(arguments.plan + task.page_table + min(key, task.key_end - 1) / kPageTokens);
      // A page past the last key is a box wholly outside the map.
      const bool absent = key >= task.key_end;
      const int tokens = absent ? kPageTokens : min(task.key_end - key, kPageTokens);
      const int3 corner = {panel * kPanelColumns, absent ? kPageTokens : 0,
                           page * page_heads + first_head + task.kv_head};
      Barrier& full = channel.Reserve(item);
      if (Lane() == 0) full.ArriveAndExpect(ring.kTileBytes);
      __syncwarp();
      AwaitPreviousKernel();
      if (panel < kDim / kPanelColumns) {
        CopyBox(ring.Tile(item) + panel * kPanelBytes + row * kPanelRowBytes,
                maps.of_tokens[tokens - 1], corner, full);
      }
      __syncwarp();
    }
  });
}

template <int kDim>
__device__ __forceinline__ void FetchQueries(const KernelArguments& arguments,
                                             Shared<kDim>& shared) {
  unsigned item = 0;
  ForEachTask(arguments, [&](const Task& task) {
    Barrier& full = shared.query_channel.Reserve(item++);
    AwaitPreviousKernel();
    CopyQueries<kRows, kQueryThreads>(arguments, task,
                                      SharedTile<kDim>{SharedAddress(shared.queries)});
    CommitCopies();
    AwaitCopies<0>();
    full.Arrive();
  });
}

// Makes the two computing warpgroups start their products in alternation.
class Turns {
 public:
  __device__ explicit Turns(int group) : group_(group) {
    if (group == 1) Pass();
  }

  __device__ void Take() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + group_), "n"(2 * kGroupThreads) : "memory");
  }

  __device__ void Pass() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - group_), "n"(2 * kGroupThreads) : "memory");
  }

 private:
  int group_;
};

template <int kDim>
__device__ __forceinline__ void Compute(const KernelArguments& arguments, int warp,
                                        Shared<kDim>& shared) {
  const Turns turns(warp / kGroupWarps);
  const int first_row = warp * kBandRows;
  unsigned task_item = 0;
  unsigned item = 0;

  ForEachTask(arguments, [&](const Task& task) {
    Operand queries[kDim / 16];
    Operand weights[kKeys / 16];
    Accumulator<kKeys> scores;
    Band<kDim> band;

    const auto start_scores = [&](unsigned tile) {
      const uint64_t keys = DescribePanels<kKeys>(shared.keys.Tile(tile));
      BeginProducts(scores);
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        const int bytes = step / 4 * kPanelBytes + step % 4 * 16 * sizeof(Bf16);
        StartProduct<false>(queries[step], keys + bytes / 16, step > 0, scores);
      }
      CommitProducts();
    };
    const auto start_values = [&](unsigned tile) {
      const uint64_t values = DescribePanels<kKeys>(shared.values.Tile(tile));
      shared.value_channel.Await(tile);
      BeginProducts(band.weighted);
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) {
        StartProduct<true>(weights[step], values + step * kPanelRowBytes, true, band.weighted);
      }
      CommitProducts();
    };
    const auto round_weights = [&] {
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) RoundWeights(scores, step, weights[step]);
    };

    shared.query_channel.Await(task_item);
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      SharedTile<kDim>{SharedAddress(shared.queries)}.From(first_row).Load(step, queries[step]);
    }
    shared.query_channel.Release(task_item++);
    band.Start(arguments, task, first_row);

    shared.key_channel.Await(item);
    start_scores(item);
    AwaitProducts<0>(scores);
    shared.key_channel.Release(item);
    band.Weigh(scores, task.key_begin, arguments.scale);
    round_weights();

    for (int key = task.key_begin + kKeys; key < task.key_end; key += kKeys, ++item) {
      shared.key_channel.Await(item + 1);
      turns.Take();
      start_scores(item + 1);
      start_values(item);
      turns.Pass();
      AwaitProducts<1>(scores);
      shared.key_channel.Release(item + 1);
      band.Weigh(scores, key, arguments.scale);
      // The branch also keeps the compiler from moving the wait ahead of the weighing.
      if (band.MaxRose()) {
        AwaitProducts<0>(band.weighted);
        band.Rescale();
      }
      AwaitProducts<0>(band.weighted);
      shared.value_channel.Release(item);
      round_weights();
    }

    start_values(item);
    AwaitProducts<0>(band.weighted);
    shared.value_channel.Release(item++);
    band.template Finish<kRows>(arguments, task, first_row);
  });
}

template <int kDim>
__global__ void __launch_bounds__(kThreads, 1)
    Prefill(const __grid_constant__ KernelArguments arguments,
            const __grid_constant__ PoolMaps maps) {
  extern __shared__ __align__(kPanelAlignment) std::byte memory[];
  auto& shared = *reinterpret_cast<Shared<kDim>*>(memory);
  if (threadIdx.x == 0) {
    shared.key_channel.Initialize(1, kComputeWarps);
    shared.value_channel.Initialize(1, kComputeWarps);
    shared.query_channel.Initialize(kQueryThreads, kComputeWarps);
    PublishBarriers();
  }
  __syncthreads();

  const int warp = Warp();
  if (warp < kGroupWarps) {
    ShrinkRegisters<40>();
    if (warp < 2) {
      FetchTiles(arguments, maps, arguments.layer_offset + warp * arguments.value_offset,
                 warp == 0 ? shared.keys : shared.values,
                 warp == 0 ? shared.key_channel : shared.value_channel);
    } else {
      FetchQueries(arguments, shared);
    }
  } else {
    GrowRegisters<232>();
    AwaitPreviousKernel();
    ReleaseNextKernel();
    Compute(arguments, warp - kGroupWarps, shared);
  }
}

}  // namespace

AttentionKernel HopperPrefillKernel(int head_dim) {
  return {.function = reinterpret_cast<const void*>(head_dim == 64 ? Prefill<64> : Prefill<128>),
          .threads = kThreads,
          .shared_bytes = head_dim == 64 ? sizeof(Shared<64>) : sizeof(Shared<128>),
          .blocks_per_multiprocessor = 1,
          .tiling = {
              .rows = kRows, .keys = kKeys, .task_cost = 128, .split_cost = 128, .merge_cost = 64}};
}

}  // namespace ridge::cuda
