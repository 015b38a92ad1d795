ridge_test(cuda LINK ridge_cuda_kernels)
set_tests_properties(cuda PROPERTIES LABELS gpu)

add_executable(step_bench step_bench.cc)
target_include_directories(step_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(step_bench PRIVATE ridge_cuda_kernels ridge_warnings)
