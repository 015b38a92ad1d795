// Each block reads one slice of one sample's logits, and the last of a sample's blocks to finish
// acts on what they found together. A filter is a floor under the logits. It is found without
// sorting, a digit at a time, from histograms of their counts (top-k) or probabilities (top-p).
#include "backend/cuda/device_math.cuh"
#include "backend/cuda/sampler.h"
#include "base/units.h"
#include "engine/noise.h"

namespace ridge::cuda {
namespace {

using Uint64 = unsigned long long;  // As the atomic functions spell it.

constexpr int kThreads = 256;
constexpr int kSliceLogits = 4096;

constexpr int kDigitBits = 11;
constexpr int kDigits = CeilDiv(32, kDigitBits);
constexpr int kBins = 1 << kDigitBits;

// The likeliest token weighs 2^39. Shared memory adds only 32-bit words quickly, so a weight is
// added as two parts, neither of which a slice can overflow.
constexpr float kFullWeight = 0x1p39F;
constexpr int kLowWeightBits = 20;
static_assert(kSliceLogits <= 1 << (32 - kLowWeightBits));

enum class Filter { kTopK, kTopP };

}  // namespace

// One sample's state. `best`, `arrivals` and `histogram` are zero between kernels.
struct Sampler::Search {
  Uint64 best;  // A score's key above the complement of its token, so ties go to the lowest.
  unsigned arrivals;
  float largest_logit;
  uint32_t floor;    // The key of the least logit that is kept.
  uint32_t prefix;   // The digits found so far of the next floor.
  Uint64 remaining;  // How much weight is still to be kept among the keys with that prefix.
  Uint64 histogram[kBins];
};

namespace {

using Search = Sampler::Search;

// Keys are in the order of their values.
__device__ uint32_t KeyOf(float value) {
  const uint32_t bits = __float_as_uint(value == 0 ? 0 : value);
  return bits >> 31 ? ~bits : bits | 1U << 31;
}

__device__ float ValueOf(uint32_t key) {
  return __uint_as_float(key >> 31 ? key ^ 1U << 31 : ~key);
}

// Calls visit(token, logit) for this thread's share of the block's slice.
__device__ void ForEachLogit(const SampleBatch& batch, auto visit) {
  constexpr int kLoads = kSliceLogits / kThreads / 4;
  const float* logits = batch.logits + int64_t{blockIdx.y} * PadToVectors(batch.vocab);
  const auto first_token = [](int load) -> int {
    return blockIdx.x * kSliceLogits + (load * kThreads + threadIdx.x) * 4;
  };
  float4 loaded[kLoads] = {};
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    if (first_token(load) >= batch.vocab) continue;
    loaded[load] = *reinterpret_cast<const float4*>(logits + first_token(load));
  }
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    const float four[] = {loaded[load].x, loaded[load].y, loaded[load].z, loaded[load].w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = first_token(load) + i;
      if (token < batch.vocab) visit(token, fmaxf(four[i], -INFINITY));
    }
  }
}

// True in the last of a sample's blocks to call it, which then sees what all have written.
__device__ bool ArrivesLast(Search& search) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(&search.arrivals, gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
  }
  return __syncthreads_or(last);
}

// The token with the highest score(token, logit). Only one thread among all of a sample's blocks
// gets the answer, and calls found(token, score).
__device__ void FindBest(const SampleBatch& batch, Search& search, auto score, auto found) {
  Uint64 best = 0;
  ForEachLogit(batch, [&](int token, float logit) {
    best = max(best, Uint64{KeyOf(score(token, logit))} << 32 | ~static_cast<uint32_t>(token));
  });
  for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
    best = max(best, __shfl_xor_sync(kAllLanes, best, distance));
  }
  if (threadIdx.x % kWarpLanes == 0) atomicMax(&search.best, best);
  if (!ArrivesLast(search) || threadIdx.x != 0) return;
  best = atomicExch(&search.best, 0);
  found(static_cast<TokenId>(~static_cast<uint32_t>(best)), ValueOf(best >> 32));
}

__device__ void Deliver(const SampleBatch& batch, const SampleInput& sample, TokenId token) {
  batch.last_sampled[sample.row] = token;
  *sample.result = token;
}

// Measured from the largest logit, so that no temperature is small enough to drown the noise.
__device__ float LogOdds(float logit, float largest, float temperature) {
  return logit == largest ? 0 : (logit - largest) / temperature;  // Infinities have no difference.
}

__global__ void __launch_bounds__(kThreads) Largest(const SampleBatch batch, Search* searches) {
  ReleaseNextKernel();
  AwaitPreviousKernel();
  const SampleInput sample = batch.samples[blockIdx.y];
  if (sample.result == nullptr) return;
  Search& search = searches[blockIdx.y];
  FindBest(
      batch, search, [](int, float logit) { return logit; },
      [&](TokenId token, float logit) {
        search.largest_logit = logit;
        search.floor = 0;
        if (!(sample.sampling.temperature > 0)) Deliver(batch, sample, token);
      });
}

__global__ void __launch_bounds__(kThreads) DrawNoisy(const SampleBatch batch, Search* searches) {
  ReleaseNextKernel();
  AwaitPreviousKernel();
  const SampleInput sample = batch.samples[blockIdx.y];
  if (!(sample.sampling.temperature > 0)) return;
  Search& search = searches[blockIdx.y];
  const uint32_t floor = search.floor;
  const float largest = search.largest_logit;
  const GumbelNoise noise(sample.sampling.seed, sample.position);
  FindBest(
      batch, search,
      [&](int token, float logit) {
        if (KeyOf(logit) < floor) return -INFINITY;
        return LogOdds(logit, largest, sample.sampling.temperature) + noise(token);
      },
      [&](TokenId token, float) { Deliver(batch, sample, token); });
}

struct RunningSum {
  Uint64 before = 0;  // Over the lower threads.
  Uint64 total = 0;
};

__device__ RunningSum SumOverThreads(Uint64 value) {
  __shared__ Uint64 warp_totals[kThreads / kWarpLanes];
  const int lane = threadIdx.x % kWarpLanes;
  const int warp = threadIdx.x / kWarpLanes;
  Uint64 through = value;
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    const Uint64 lower = __shfl_up_sync(kAllLanes, through, distance);
    if (lane >= distance) through += lower;
  }
  if (lane == kWarpLanes - 1) warp_totals[warp] = through;
  __syncthreads();
  RunningSum sum{.before = through - value};
  for (int other = 0; other < kThreads / kWarpLanes; ++other) {
    if (other < warp) sum.before += warp_totals[other];
    sum.total += warp_totals[other];
  }
  return sum;
}

// Finds the `digit`th digit, from the top, of the highest floor that keeps enough weight.
__global__ void __launch_bounds__(kThreads)
    Narrow(const SampleBatch batch, Search* searches, Filter filter, int digit) {
  __shared__ unsigned low_weights[kBins];
  __shared__ unsigned high_weights[kBins];
  ReleaseNextKernel();
  for (int bin = threadIdx.x; bin < kBins; bin += kThreads)
    low_weights[bin] = high_weights[bin] = 0;
  __syncthreads();
  AwaitPreviousKernel();
  const Sampling sampling = batch.samples[blockIdx.y].sampling;
  if (filter == Filter::kTopK ? sampling.top_k <= 0 : !(sampling.top_p < 1)) return;
  Search& search = searches[blockIdx.y];
  const uint32_t floor = search.floor;
  const uint32_t prefix = digit == 0 ? 0 : search.prefix;
  const float largest = search.largest_logit;
  Uint64 wanted = search.remaining;
  const int bits_left = 32 - digit * kDigitBits;
  const int bits = min(bits_left, kDigitBits);

  ForEachLogit(batch, [&](int, float logit) {
    const uint32_t key = KeyOf(logit);
    if (key < floor || Uint64{key} >> bits_left != prefix) return;
    Uint64 weight = 1;
    if (filter == Filter::kTopP) {
      weight = __float2ull_rn(expf(LogOdds(logit, largest, sampling.temperature)) * kFullWeight);
    }
    const int bin = key >> (bits_left - bits) & ((1 << bits) - 1);
    if (const unsigned low = weight % (1 << kLowWeightBits)) atomicAdd(&low_weights[bin], low);
    if (const unsigned high = weight >> kLowWeightBits) atomicAdd(&high_weights[bin], high);
  });
  __syncthreads();
  for (int bin = threadIdx.x; bin < kBins; bin += kThreads) {
    const Uint64 weight = (Uint64{high_weights[bin]} << kLowWeightBits) + low_weights[bin];
    if (weight > 0) atomicAdd(&search.histogram[bin], weight);
  }
  if (!ArrivesLast(search)) return;

  // The threads take the bins in runs, from the top down.
  constexpr int kRun = kBins / kThreads;
  const int top_bin = kBins - 1 - threadIdx.x * kRun;
  Uint64 weights[kRun];
  Uint64 run_weight = 0;
#pragma unroll
  for (int i = 0; i < kRun; ++i) run_weight += weights[i] = __ldcg(&search.histogram[top_bin - i]);
  auto [above, total] = SumOverThreads(run_weight);
  if (digit == 0) {
    wanted = filter == Filter::kTopK ? sampling.top_k
                                     : __double2ull_ru(static_cast<double>(total) * sampling.top_p);
    wanted = min(max(wanted, Uint64{1}), total);
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    search.histogram[top_bin - i] = 0;
    if (above < wanted && wanted <= above + weights[i]) {
      (digit == kDigits - 1 ? search.floor : search.prefix) = prefix << bits | (top_bin - i);
      search.remaining = wanted - above;
    }
    above += weights[i];
  }
}

LaunchOptions OverSlices(const SampleBatch& batch, const Queue& queue) {
  return {.grid = dim3(CeilDiv(batch.vocab, kSliceLogits), batch.count),
          .block = dim3(kThreads),
          .stream = queue.stream,
          .dependent = queue.device.hopper};
}

}  // namespace

Sampler::Sampler(int max_samples) : searches_(ToDevice(std::vector<Search>(max_samples))) {}

void Sampler::FindLargest(const SampleBatch& batch, const Queue& queue) const {
  LaunchKernel(Largest, OverSlices(batch, queue), batch, searches_.data());
}

void Sampler::Draw(const SampleBatch& batch, SamplingNeeds needs, const Queue& queue) const {
  const auto find_floor = [&](Filter filter) {
    for (int digit = 0; digit < kDigits; ++digit) {
      LaunchKernel(Narrow, OverSlices(batch, queue), batch, searches_.data(), filter, digit);
    }
  };
  if (needs.top_k) find_floor(Filter::kTopK);
  if (needs.top_p) find_floor(Filter::kTopP);
  if (needs.temperature) LaunchKernel(DrawNoisy, OverSlices(batch, queue), batch, searches_.data());
}

}  // namespace ridge::cuda
