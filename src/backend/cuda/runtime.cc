#include "backend/cuda/runtime.h"

#include <array>

#include "base/error.h"
#include "base/units.h"

namespace ridge::cuda {
namespace {

// Of a block on sm_86 and sm_89, which have the least.
constexpr size_t kPortableSharedBytes = 99 * kKiB;

void CheckDriver() {
  int version = 0;
  Check(cudaDriverGetVersion(&version), "read the driver's version");
  if (version == 0) {
    throw Error(ErrorCode::kFailedPrecondition,
                "no NVIDIA driver was found (libcuda.so.1); install one, give the container access "
                "to the GPU, or set `device: cpu`");
  }
  // A program runs on any driver of its own major version or a later one.
  if (version / 1000 < CUDART_VERSION / 1000) {
    throw Error(ErrorCode::kFailedPrecondition,
                "the NVIDIA driver supports CUDA {}.{}, but this build needs CUDA {}; update the "
                "driver, or build Ridge with an older toolkit",
                version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
  }
}

}  // namespace

void Check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or an unrelated call would report it again.
  throw Error(
      status == cudaErrorMemoryAllocation ? ErrorCode::kResourceExhausted : ErrorCode::kInternal,
      "CUDA could not {}: {}", action, cudaGetErrorString(status));
}

Device OpenDevice(int index, bool portable) {
  CheckDriver();
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaErrorNoDevice) {
    Check(status, "list the GPUs");
  }
  if (index < 0 || index >= count) {
    throw Error(ErrorCode::kNotFound,
                "there is no cuda:{}: the driver shows {} GPU(s); check `device` and "
                "CUDA_VISIBLE_DEVICES",
                index, count);
  }
  cudaDeviceProp properties;
  Check(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  if (properties.major < 8) {
    throw Error(ErrorCode::kFailedPrecondition,
                "cuda:{} ({}) has compute capability {}.{}, but BF16 needs 8.0 or later; use "
                "another GPU, or set `device: cpu`",
                index, properties.name, properties.major, properties.minor);
  }
  Check(cudaSetDevice(index), "open the GPU");
  return {.index = index,
          .name = properties.name,
          .multiprocessors = properties.multiProcessorCount,
          .shared_bytes = portable ? kPortableSharedBytes : properties.sharedMemPerBlockOptin,
          .hopper = !portable && properties.major == 9};
}

void* DriverFunction(const char* name) {
  void* function = nullptr;
  Check(cudaGetDriverEntryPointByVersion(name, &function, CUDART_VERSION / 1000 * 1000,
                                         cudaEnableDefault),
        "search the driver");
  if (function == nullptr) {
    throw Error(ErrorCode::kFailedPrecondition, "the NVIDIA driver lacks {}; update it", name);
  }
  return function;
}

Stream MakeStream() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

Event MakeEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

void* AllocateOnDevice(size_t bytes) {
  void* memory = nullptr;
  Check(cudaMalloc(&memory, bytes), fmt::format("allocate {}", FormatBytes(bytes)).c_str());
  return memory;
}

void* AllocatePinned(size_t bytes) {
  void* memory = nullptr;
  Check(cudaMallocHost(&memory, bytes), fmt::format("pin {}", FormatBytes(bytes)).c_str());
  return memory;
}

void CopyNow(void* to, const void* from, size_t bytes) {
  Check(cudaDeviceSynchronize(), "finish its work");
  Check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copy");
  Check(cudaDeviceSynchronize(), "finish a copy");  // One from pageable memory returns early.
}

void LaunchUntyped(const void* kernel, const LaunchOptions& options, void** arguments) {
  // The default limit is 48 KiB, static shared memory included. It is raised but never lowered,
  // because a graph may hold an earlier launch that needs more.
  if (options.shared_bytes > 32 * kKiB) {
    cudaFuncAttributes attributes;
    Check(cudaFuncGetAttributes(&attributes, kernel), "describe a kernel");
    if (const int bytes = static_cast<int>(options.shared_bytes);
        bytes > attributes.maxDynamicSharedSizeBytes) {
      Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
            "give a kernel its shared memory");
    }
  }
  std::array<cudaLaunchAttribute, 3> extras = {};
  unsigned count = 0;
  const auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
    return (extras.at(count++) = {.id = id}).val;
  };
  if (options.dependent) {
    add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed =
        1;
    // Kernels can share a multiprocessor only if they agree on how much of it is shared memory.
    add(cudaLaunchAttributePreferredSharedMemoryCarveout).sharedMemCarveout =
        cudaSharedmemCarveoutMaxShared;
  }
  if (options.cluster_blocks > 1) {
    add(cudaLaunchAttributeClusterDimension).clusterDim = {options.cluster_blocks, 1, 1};
  }
  const cudaLaunchConfig_t config{.gridDim = options.grid,
                                  .blockDim = options.block,
                                  .dynamicSmemBytes = options.shared_bytes,
                                  .stream = options.stream,
                                  .attrs = extras.data(),
                                  .numAttrs = count};
  Check(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

}  // namespace ridge::cuda
