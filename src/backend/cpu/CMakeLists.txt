find_package(hwy REQUIRED)
ridge_library(cpu PUBLIC ridge_engine PRIVATE hwy::hwy)

# A compiler that fused multiplies and adds as it saw fit could round one row differently in two
# kernels.
target_compile_options(ridge_cpu PRIVATE -ffp-contract=off -ftree-vectorize)
