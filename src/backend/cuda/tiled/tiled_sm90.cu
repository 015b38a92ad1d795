// One warp of a block has the copy engine stream weights and input through a ring in shared memory,
// and warpgroups multiply 64 rows of weights each. The sums then take the ring's place, from where
// all threads finish them.
//
// Weights depend on no kernel, so the ring fills with them while the one ahead ends. That overlaps
// the norm, which as a kernel of its own is worked out once rather than in every block.
#include <array>

#include "backend/cuda/hopper.cuh"
#include "backend/cuda/rowwise.h"
#include "backend/cuda/skinny/skinny.h"
#include "backend/cuda/tensor_map.h"
#include "backend/cuda/tiled/output.cuh"
#include "backend/cuda/tiled/plan.h"
#include "backend/cuda/tiled/tiled.h"

namespace ridge::cuda {
namespace tiled {
namespace {

constexpr int kGroupRows = 2 * kGroupPairs;
constexpr int kWarpRows = kGroupRows / kGroupWarps;

struct Maps {
  CUtensorMap weights;  // A plane is pair_distance rows.
  CUtensorMap input;
};

struct Shared {
  Barrier filled[kMostStages];
  Barrier emptied[kMostStages];
  // The ring starts here too. Rows are padded to spread over the banks.
  alignas(kBarrierBytes) float sums[kMostTiledTokens][kMostGroups * kGroupRows + 4];
};

// The grid is [tile][block of its cluster].
__device__ int Rank() { return blockIdx.x; }
__device__ int FirstPair(const Plan& plan) { return blockIdx.y * plan.tile_pairs; }

// One of this block's steps, and its place in the ring.
struct Cursor {
  __device__ void Advance(const Plan& plan) {
    step += plan.tile_blocks;
    if (++stage < plan.stages) return;
    stage = 0;
    ++lap;
  }

  __device__ uint32_t Weights(const Plan& plan, const Shared& shared) const {
    return SharedAddress(shared.sums) + stage * plan.stage_bytes;
  }
  __device__ uint32_t Input(const Plan& plan, const Shared& shared) const {
    return Weights(plan, shared) + 2 * plan.tile_pairs * kAtomRowBytes;
  }

  int step = Rank();
  int stage = 0;
  unsigned lap = 0;
};

// Fills stages. A whole warp uses it, and each lane has a box of weights.
class Fetcher {
 public:
  __device__ Fetcher(const Plan& plan, const Maps& maps, Shared& shared)
      : plan_(plan), maps_(maps), shared_(shared) {}

  __device__ void FetchWeights(const Cursor& at) const {
    Barrier& filled = shared_.filled[at.stage];
    if (Lane() == 0) filled.ArriveAndExpect(plan_.stage_bytes);
    __syncwarp();
    if (box_start_ >= plan_.tile_pairs) return;
    StreamBox(at.Weights(plan_, shared_) + 2 * box_start_ * kAtomRowBytes, maps_.weights,
              {at.step * kBoxColumns, row_, plane_}, filled);
  }

  __device__ void FetchInput(const Cursor& at) const {
    if (Lane() == 0) {
      CopyBox(at.Input(plan_, shared_), maps_.input, {at.step * kBoxColumns, 0, 0},
              shared_.filled[at.stage]);
    }
    __syncwarp();
  }

 private:
  const Plan& plan_;
  const Maps& maps_;
  Shared& shared_;
  const int box_start_ = Lane() * plan_.box_pairs;
  const int row_ = (FirstPair(plan_) + box_start_) % plan_.pair_distance;
  const int plane_ = (FirstPair(plan_) + box_start_) / plan_.pair_distance * 2;
};

// The last warpgroup's rows may run on into the input. Their sums are never read.
template <int kTokens>
__device__ __forceinline__ void Multiply(const Plan& plan, const Cursor& at, int group,
                                         Shared& shared, Accumulator<kTokens>& sum) {
  const SharedMatrix weights(at.Weights(plan, shared) + group * kGroupRows * kAtomRowBytes,
                             kAtomBytes, kAtomBytes);
  const SharedMatrix input(at.Input(plan, shared), kAtomBytes, kAtomBytes);
  shared.filled[at.stage].Await(at.lap);
  BeginProducts(sum);
#pragma unroll
  for (int i = 0; i < kBoxColumns / 16; ++i) {
    StartDotProducts(weights.Columns(i), input.Columns(i), true, sum);
  }
  CommitProducts();
  AwaitProducts<0>(sum);
  if (Lane() == 0) shared.emptied[at.stage].Arrive();
}

// Goes through this block's steps. The last warp fetches, even if it multiplies too: one more would
// leave too few registers for other kernels' blocks.
template <int kTokens>
__device__ __forceinline__ void SumTile(const Plan& plan, const Maps& maps, int warp,
                                        Shared& shared, Accumulator<kTokens>& sum) {
  const bool multiplies = warp < plan.groups() * kGroupWarps;
  const bool fetches = warp == plan.launched_groups * kGroupWarps - 1;
  if (!multiplies && !fetches) return;
  const Fetcher fetcher(plan, maps, shared);
  Cursor next;
  if (fetches) {
    for (; next.step < plan.steps && next.lap == 0; next.Advance(plan)) fetcher.FetchWeights(next);
    AwaitPreviousKernel();
    for (Cursor at; at.step < next.step; at.Advance(plan)) fetcher.FetchInput(at);
  }
#pragma unroll 1
  for (Cursor at; at.step < plan.steps; at.Advance(plan)) {
    if (multiplies) Multiply(plan, at, warp / kGroupWarps, shared, sum);
    if (!fetches || next.step >= plan.steps) continue;
    shared.emptied[next.stage].Await(next.lap - 1);
    fetcher.FetchWeights(next);
    fetcher.FetchInput(next);
    next.Advance(plan);
  }
}

// A thread has one run of pairs, for every so many tokens. It adds the blocks' sums in their order.
__device__ __forceinline__ void FinishOutputs(const Product& product, const Plan& plan,
                                              Shared& shared) {
  const int runs = plan.tile_pairs / kRunPairs;
  const int tokens_at_once = blockDim.x / runs;
  const int pair = threadIdx.x % runs * kRunPairs;
  const int row = pair + pair / plan.box_pairs * plan.box_pairs;
  int token = threadIdx.x / runs * plan.tile_blocks + Rank();
  const bool idle = threadIdx.x >= tokens_at_once * runs || token >= product.tokens ||
                    2 * (FirstPair(plan) + pair) >= product.weights.outputs;
  const auto prepare = [&] {
    return RunOutput(product, plan.pair_distance, FirstPair(plan) + pair, token);
  };

  // An ordinary arrival would also fence global memory, which is slow.
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  __cluster_barrier_arrive_relaxed();
  RunOutput output = idle ? RunOutput() : prepare();
  __syncwarp();
  __cluster_barrier_wait();
  if (idle) return;
  while (true) {
    float2 y[kRunPairs] = {};
#pragma unroll 2
    for (int rank = 0; rank < plan.tile_blocks; ++rank) {
      const float* sums = &shared.sums[token][row];
      if (rank != Rank()) sums = static_cast<float*>(__cluster_map_shared_rank(sums, rank));
      const float4 first = *reinterpret_cast<const float4*>(sums);
      const float4 second = *reinterpret_cast<const float4*>(sums + plan.box_pairs);
      y[0] = {y[0].x + first.x, y[0].y + second.x};
      y[1] = {y[1].x + first.y, y[1].y + second.y};
      y[2] = {y[2].x + first.z, y[2].y + second.z};
      y[3] = {y[3].x + first.w, y[3].y + second.w};
    }
    output.Write(product.finish, y);
    token += tokens_at_once * plan.tile_blocks;
    if (token >= product.tokens) return;
    output = prepare();
  }
}

// The registers left are for the next product's block if the plan shares, and else for the norm's.
template <int kTokens>
__global__ void __maxnreg__(kTokens == kLeastTileTokens ? 64 : 96)
    TiledProduct(const __grid_constant__ Product product, const __grid_constant__ Plan plan,
                 const __grid_constant__ Maps maps) {
  extern __shared__ __align__(kAtomBytes) std::byte memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = Warp();
  const int multiplying_warps = plan.groups() * kGroupWarps;
  ReleaseNextKernel();
  if (threadIdx.x == 0) {
    PrefetchMap(maps.weights);
    PrefetchMap(maps.input);
  }
  if (Lane() == 0) {
    for (int stage = warp; stage < plan.stages; stage += plan.launched_groups * kGroupWarps) {
      shared.filled[stage].Initialize(1);
      shared.emptied[stage].Initialize(multiplying_warps);
    }
    PublishShared();
  }
  __syncthreads();

  Accumulator<kTokens> sum = {};
  SumTile(plan, maps, warp, shared, sum);
  __syncthreads();

  if (warp < multiplying_warps) {
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) {
      const int token = i / 4 * 8 + FragmentColumn() + i % 2;
      shared.sums[token][warp * kWarpRows + FragmentRow(i / 2 % 2)] = sum.at[i / 4][i % 4];
    }
  }
  AwaitPreviousKernel();
  FinishOutputs(product, plan, shared);

  // A block's shared memory must outlast the others' reads.
  if (plan.tile_blocks == 1) return;
  __syncwarp();
  __cluster_barrier_arrive_relaxed();
  __cluster_barrier_wait();
}

constexpr std::array kKernels = {TiledProduct<64>, TiledProduct<80>, TiledProduct<96>,
                                 TiledProduct<112>, TiledProduct<128>};

// `product` has no norms.
void Launch(const Product& product, const Plan& plan, const Queue& queue) {
  const Matrix& weights = product.weights;
  const Maps maps = {
      .weights = MapTensor({.data = weights.data,
                            .columns = weights.inputs,
                            .rows = plan.pair_distance,
                            .planes = static_cast<size_t>(weights.outputs / plan.pair_distance),
                            .box_rows = plan.box_pairs,
                            .box_planes = 2,
                            .fetch = CU_TENSOR_MAP_L2_PROMOTION_L2_256B}),
      .input = MapTensor({.data = product.input,
                          .columns = weights.inputs,
                          .rows = product.tokens,
                          .box_rows = plan.tile_tokens})};
  const dim3 grid(plan.tile_blocks, CeilDiv(weights.outputs / 2, plan.tile_pairs));
  LaunchKernel(kKernels.at((plan.tile_tokens - kLeastTileTokens) / kTileTokensUnit),
               {.grid = grid,
                .block = dim3(plan.launched_groups * kGroupThreads),
                .shared_bytes = static_cast<size_t>(plan.shared_bytes),
                .stream = queue.stream,
                .dependent = true,
                .cluster_blocks = grid.x},
               product, plan, maps);
}

}  // namespace
}  // namespace tiled

bool IsTiled(const Product& product, const Device& device) {
  return device.hopper && product.weights.encoding == Encoding::kBf16 &&
         product.tokens > MostSkinnyTokens(device, Encoding::kBf16) &&
         product.tokens <= kMostTiledTokens;
}

void LaunchTiledProduct(const Product& product, bf16* normed, const Queue& queue) {
  Product plain = product;
  if (product.norm != nullptr) {
    LaunchNorm(product, normed, queue);
    plain.input = normed;
  }
  // A head's norm needs all of the head, which a tile may not have.
  const bool head_norms = product.rotary.q_norm != nullptr;
  if (head_norms) plain.finish = Finish::kStore;
  tiled::Launch(plain, tiled::MakePlan(plain, queue.device), queue);
  if (head_norms) LaunchRotate(product, queue);
}

}  // namespace ridge::cuda
