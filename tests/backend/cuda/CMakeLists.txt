ridge_test(cuda LINK ridge_cuda_kernels)
set_tests_properties(cuda PROPERTIES LABELS gpu)
