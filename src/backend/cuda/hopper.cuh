// Hopper's asynchronous machinery: barriers in shared memory, the copy engine, and the products of
// a warpgroup, which is four warps that each hold a band of the result.
#pragma once

#include <cuda.h>

#include "backend/cuda/fragments.cuh"

namespace ridge::cuda {

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpThreads;

// Lives in shared memory. A round ends when all arrivals, and all bytes announced, have come.
class Barrier {
 public:
  __device__ void Initialize(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ void Arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __device__ void ArriveAndExpect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  // Waits for the end of `round`, which is the current one or the one before. Round -1 has ended.
  __device__ void Await(unsigned round) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(round % 2)
        : "memory");
  }

  __device__ uint32_t address() const { return SharedAddress(&state_); }

 private:
  uint64_t state_;
};

// Shows the copy engine and the tensor cores what this thread has put in shared memory.
__device__ __forceinline__ void PublishShared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Hands a ring of buffers from producers to consumers, who each number the items from 0.
template <int kStages>
class Channel {
 public:
  __device__ void Initialize(int producer_arrivals, int consumer_warps) {
    for (int stage = 0; stage < kStages; ++stage) {
      full_[stage].Initialize(producer_arrivals);
      empty_[stage].Initialize(consumer_warps);
    }
  }

  // Waits until the item's buffer is free. Returns the barrier at which to announce the item.
  __device__ Barrier& Reserve(unsigned item) {
    empty_[item % kStages].Await(item / kStages - 1);
    return full_[item % kStages];
  }

  __device__ void Await(unsigned item) { full_[item % kStages].Await(item / kStages); }

  __device__ void Release(unsigned item) {
    __syncwarp();
    if (Lane() == 0) empty_[item % kStages].Arrive();
  }

 private:
  Barrier full_[kStages];
  Barrier empty_[kStages];
};

// Spares the first copy a wait for its map.
__device__ __forceinline__ void PrefetchMap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Starts to copy the box of `map` whose corner is `at`. What lies outside the map reads as zeros.
__device__ __forceinline__ void CopyBox(uint32_t to, const CUtensorMap& map, int3 at,
                                        Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(done.address())
      : "memory");
}

// The same for a box that will not be read again, so that it pushes nothing else out of L2.
__device__ __forceinline__ void StreamBox(uint32_t to, const CUtensorMap& map, int3 at,
                                          Barrier& done) {
  constexpr uint64_t kEvictFirst = 0x12f0000000000000;  // The cache policy's encoding.
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(done.address()), "l"(kEvictFirst)
      : "memory");
}

// A warpgroup gives up registers, or takes those given up, to have this many a thread.
template <int kRegisters>
__device__ __forceinline__ void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ __forceinline__ void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// A matrix in shared memory, whose atoms are aligned to their size, as the tensor cores take it.
class SharedMatrix {
 public:
  // The next atom lies `across` bytes on along a row, and `down` bytes on along a column.
  __device__ SharedMatrix(uint32_t address, int across, int down)
      : descriptor_((address / 16 & 0x3fff) | uint64_t(across / 16) << 16 |
                    uint64_t(down / 16) << 32 | kSwizzle128),
        across_(across),
        down_(down) {}

  // The descriptors of 16 columns, and of 16 rows, from 16 * step.
  __device__ uint64_t Columns(int step) const {
    return descriptor_ + (step / 4 * across_ + step % 4 * 16 * sizeof(Bf16)) / 16;
  }
  __device__ uint64_t Rows(int step) const { return descriptor_ + 2 * step * down_ / 16; }

 private:
  static constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;

  uint64_t descriptor_;
  int across_;
  int down_;
};

// Keeps the compiler from moving a use of `sum` across the neighbouring statement.
template <int kColumns>
__device__ __forceinline__ void Pin(Accumulator<kColumns>& sum) {
#pragma unroll
  for (int j = 0; j < kColumns / 8; ++j) {
    float(&four)[4] = sum.at[j];
    asm volatile("" : "+f"(four[0]), "+f"(four[1]), "+f"(four[2]), "+f"(four[3])::"memory");
  }
}

// Products into `sum` go between these two.
template <int kColumns>
__device__ __forceinline__ void BeginProducts(Accumulator<kColumns>& sum) {
  Pin(sum);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all committed groups of products but the newest kPending, after which `sum` is ready.
// The four warps must reach the same call.
template <int kPending, int kColumns>
__device__ __forceinline__ void AwaitProducts(Accumulator<kColumns>& sum) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  Pin(sum);
}

// An instruction names each register of its accumulator.
#define RIDGE_SUM_8(i) \
  "+f"(sum.at[i][0]), "+f"(sum.at[i][1]), "+f"(sum.at[i][2]), "+f"(sum.at[i][3])
#define RIDGE_SUM_16(i) RIDGE_SUM_8(i), RIDGE_SUM_8(i + 1)
#define RIDGE_SUM_32(i) RIDGE_SUM_16(i), RIDGE_SUM_16(i + 2)
#define RIDGE_SUM_64(i) RIDGE_SUM_32(i), RIDGE_SUM_32(i + 4)
#define RIDGE_NAMES_64                                                     \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define RIDGE_NAMES_80 RIDGE_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define RIDGE_NAMES_96 RIDGE_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define RIDGE_NAMES_112 RIDGE_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define RIDGE_NAMES_128 RIDGE_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"

// Starts sum = left * transpose(right), plus sum if `add`, for 16 columns of each.
#define RIDGE_DOT_PRODUCTS(columns, matrices, flag, ...)                                    \
  __device__ __forceinline__ void StartDotProducts(uint64_t left, uint64_t right, bool add, \
                                                   Accumulator<columns>& sum) {             \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " flag                                 \
                 ", 0;\n"                                                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #columns                               \
                 "k16.f32.bf16.bf16 "                                                       \
                 "{" RIDGE_NAMES_##columns "}, " matrices ", add, 1, 1, 0, 0; }"            \
                 : __VA_ARGS__                                                              \
                 : "l"(left), "l"(right), "r"(int{add}));                                   \
  }
RIDGE_DOT_PRODUCTS(64, "%32, %33", "%34", RIDGE_SUM_64(0))
RIDGE_DOT_PRODUCTS(80, "%40, %41", "%42", RIDGE_SUM_64(0), RIDGE_SUM_16(8))
RIDGE_DOT_PRODUCTS(96, "%48, %49", "%50", RIDGE_SUM_64(0), RIDGE_SUM_32(8))
RIDGE_DOT_PRODUCTS(112, "%56, %57", "%58", RIDGE_SUM_64(0), RIDGE_SUM_32(8), RIDGE_SUM_16(12))
RIDGE_DOT_PRODUCTS(128, "%64, %65", "%66", RIDGE_SUM_64(0), RIDGE_SUM_64(8))

// Starts sum += left * right, for 16 rows of `right`.
__device__ __forceinline__ void StartProduct(const Operand& left, uint64_t right,
                                             Accumulator<64>& sum) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" RIDGE_NAMES_64
               "}, "
               "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
               : RIDGE_SUM_64(0)
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right));
}
__device__ __forceinline__ void StartProduct(const Operand& left, uint64_t right,
                                             Accumulator<128>& sum) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" RIDGE_NAMES_128
               "}, "
               "{%64, %65, %66, %67}, %68, 1, 1, 1, 1;"
               : RIDGE_SUM_64(0), RIDGE_SUM_64(8)
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right));
}

#undef RIDGE_DOT_PRODUCTS
#undef RIDGE_NAMES_128
#undef RIDGE_NAMES_112
#undef RIDGE_NAMES_96
#undef RIDGE_NAMES_80
#undef RIDGE_NAMES_64
#undef RIDGE_SUM_64
#undef RIDGE_SUM_32
#undef RIDGE_SUM_16
#undef RIDGE_SUM_8

}  // namespace ridge::cuda
