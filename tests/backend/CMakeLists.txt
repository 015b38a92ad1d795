# Apart from the Catch2 files, so that the reference is optimised.
add_library(ridge_backend_harness STATIC device.cc reference.cc session.cc)
target_link_libraries(ridge_backend_harness
  PUBLIC ridge_cpu ridge_random_checkpoint PRIVATE ${CMAKE_DL_LIBS} ridge_warnings)

find_package(hwy REQUIRED)
ridge_test(backend LINK ridge_backend_harness hwy::hwy)

add_executable(forward_logits forward_logits.cc)
target_link_libraries(forward_logits PRIVATE ridge_backend_harness ridge_config ridge_warnings)

if(RIDGE_CUDA)
  add_subdirectory(cuda)
endif()
