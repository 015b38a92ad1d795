// The CUDA runtime in Ridge's terms: failures are Errors and resources are RAII.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace ridge::cuda {

using bf16 = __nv_bfloat16;

// Throws an Error that reads "CUDA could not <action>: <cause>".
void Check(cudaError_t status, const char* action);

// What kernels need to know of the GPU.
struct Device {
  int index = 0;
  std::string name;
  int multiprocessors = 0;
  size_t shared_bytes = 0;  // The most that one block may use.
  bool hopper = false;      // Whether to use sm_90a kernels and dependent launches.
};

// Makes a GPU current on this thread. Throws, naming the remedy, if it cannot be used. With
// `portable`, the result describes no more than every supported GPU has.
Device OpenDevice(int index, bool portable);

// A function of the driver's API, which the module does not link to.
void* DriverFunction(const char* name);

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

// Owns a handle of one of CUDA's libraries.
template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

Stream MakeStream();  // It does not wait for the default stream.
Event MakeEvent(unsigned flags = cudaEventDefault);

void* AllocateOnDevice(size_t bytes);
void* AllocatePinned(size_t bytes);

// An uninitialised array.
template <typename T, auto kAllocate, auto kFree>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) : data_(static_cast<T*>(kAllocate(size * sizeof(T)))), size_(size) {}

  T* data() const { return data_.get(); }
  size_t size() const { return size_; }
  size_t bytes() const { return size_ * sizeof(T); }

 private:
  Owned<T*, kFree> data_;
  size_t size_ = 0;
};

template <typename T>
using DeviceBuffer = Buffer<T, AllocateOnDevice, cudaFree>;

// Host memory that the GPU can read and write at the same address.
template <typename T>
using PinnedBuffer = Buffer<T, AllocatePinned, cudaFreeHost>;

// Copies in either direction, after all queued work and before any that follows.
void CopyNow(void* to, const void* from, size_t bytes);

template <typename T>
DeviceBuffer<T> ToDevice(const std::vector<T>& values) {
  DeviceBuffer<T> buffer(values.size());
  CopyNow(buffer.data(), values.data(), buffer.bytes());
  return buffer;
}

template <typename T>
std::vector<T> ToHost(const T* values, size_t count) {
  std::vector<T> result(count);
  CopyNow(result.data(), values, count * sizeof(T));
  return result;
}

// Where kernels are launched.
struct Queue {
  Device device;
  cudaStream_t stream = nullptr;
};

struct LaunchOptions {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;

  // Lets the kernel start before the one ahead of it has ended (Hopper only). Every thread must
  // then call AwaitPreviousKernel before it touches memory that other kernels write or overwrite.
  bool dependent = false;

  // So many neighbours along the grid's x can read each other's shared memory (Hopper only).
  unsigned cluster_blocks = 1;
};

void LaunchUntyped(const void* kernel, const LaunchOptions& options, void** arguments);

// Raises the kernel's limit of shared memory as needed.
template <typename... Parameters>
void LaunchKernel(void (*kernel)(Parameters...), const LaunchOptions& options,
                  std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {&arguments...};
  LaunchUntyped(reinterpret_cast<const void*>(kernel), options, pointers);
}

#ifdef __CUDACC__

// Returns when the kernel ahead has ended and its writes are visible.
__device__ __forceinline__ void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A dependent kernel may start once every block of this one has called this, or has ended.
__device__ __forceinline__ void ReleaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#endif

}  // namespace ridge::cuda
