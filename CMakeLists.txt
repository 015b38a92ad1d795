cmake_minimum_required(VERSION 3.25)
project(Ridge VERSION 0.1.0 LANGUAGES C CXX)

option(RIDGE_CUDA "Build the CUDA backend, libridge_cuda.so" OFF)
option(RIDGE_TESTS "Build the tests" OFF)
option(RIDGE_WERROR "Treat compiler warnings as errors" ${RIDGE_TESTS})

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)  # The CUDA module links the lower libraries.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(ridge_warnings INTERFACE)
target_compile_options(ridge_warnings INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers
                            $<$<BOOL:${RIDGE_WERROR}>:-Werror>>)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
if(RIDGE_CUDA)
  enable_language(CUDA)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
  find_package(CUDAToolkit REQUIRED)
endif()

add_subdirectory(src)
if(RIDGE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
