option(RIDGE_CUDA_HOPPER_ONLY "Compile for sm_90a alone, which halves the time" OFF)

set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # Debian 12's CMake does not know it.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.cu *.h *.cuh)
list(FILTER sources EXCLUDE REGEX "/module\\.cc$")
add_library(ridge_cuda_kernels STATIC ${sources})
target_link_libraries(ridge_cuda_kernels
  PUBLIC ridge_engine CUDA::cudart_static CUDA::cublasLt
  PRIVATE ridge_warnings)
set_target_properties(ridge_cuda_kernels PROPERTIES
  CUDA_STANDARD 20
  CUDA_EXTENSIONS OFF
  CUDA_ARCHITECTURES OFF)
target_compile_options(ridge_cuda_kernels PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr
                             -gencode=arch=compute_90a,code=sm_90a
                             -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers
                             $<$<BOOL:${RIDGE_WERROR}>:--Werror=all-warnings>>)

# sm_80's machine code also runs on sm_86 and sm_89, and the driver compiles its PTX for GPUs newer
# than Hopper. Files named *_sm90.cu use instructions that only Hopper has.
if(NOT RIDGE_CUDA_HOPPER_ONLY)
  set(portable_sources ${sources})
  list(FILTER portable_sources INCLUDE REGEX "\\.cu$")
  list(FILTER portable_sources EXCLUDE REGEX "_sm90\\.cu$")
  set_source_files_properties(${portable_sources} PROPERTIES COMPILE_OPTIONS
    "-gencode=arch=compute_80,code=sm_80;-gencode=arch=compute_80,code=compute_80")
endif()

add_library(ridge_cuda MODULE module.cc)
target_link_libraries(ridge_cuda PRIVATE ridge_cuda_kernels ridge_warnings)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/module.map)
target_link_options(ridge_cuda PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(ridge_cuda PROPERTIES LINK_DEPENDS ${exports})
