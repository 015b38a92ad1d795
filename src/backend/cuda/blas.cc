#include "backend/cuda/blas.h"

#include <cublasLt.h>

#include <bit>
#include <map>

#include "base/error.h"
#include "base/units.h"

namespace ridge::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 * kMiB;  // What NVIDIA advises for Hopper.

void CheckBlas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(ErrorCode::kInternal, "cuBLASLt could not {}: {}", action,
              cublasLtGetStatusString(status));
}

// All that the choice of an algorithm depends on.
struct Problem {
  int outputs = 0;
  int inputs = 0;
  int tokens = 0;
  Finish finish = Finish::kStore;
  bool bias = false;
  Encoding encoding = Encoding::kBf16;

  auto operator<=>(const Problem&) const = default;
};

// cuBLASLt is column-major, so to it the product is output = transpose(weights) * input.
struct Description {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t weights;
  cublasLtMatrixLayoutOpaque_t input;
  cublasLtMatrixLayoutOpaque_t output;

  Description(const Product& product, Fp8Rows fp8_input) {
    const auto describe = [](cublasStatus_t status) { CheckBlas(status, "describe a product"); };
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      describe(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof(value)));
    };
    const Matrix& matrix = product.weights;
    describe(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (matrix.bias != nullptr) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, matrix.bias);
    }
    const cudaDataType factors = matrix.encoding == Encoding::kBf16 ? CUDA_R_16BF : CUDA_R_8F_E4M3;
    if (matrix.encoding != Encoding::kBf16) {
      const bool blocks = matrix.encoding == Encoding::kFp8Blocks;
      constexpr auto kByRows = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
      set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
          blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F : kByRows);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
          blocks ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F : kByRows);
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, matrix.scales);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, fp8_input.scales);
    }
    const auto lay_out = [&](cublasLtMatrixLayout_t layout, cudaDataType type, int rows,
                             int columns) {
      describe(cublasLtMatrixLayoutInit(layout, type, rows, columns, rows));
    };
    lay_out(&weights, factors, matrix.inputs, matrix.outputs);
    lay_out(&input, factors, matrix.inputs, product.tokens);
    lay_out(&output, product.finish == Finish::kStoreFloat ? CUDA_R_32F : CUDA_R_16BF,
            matrix.outputs, product.tokens);
  }
};

cublasLtMatmulAlgo_t ChooseAlgorithm(cublasLtHandle_t handle, const Product& product,
                                     Fp8Rows fp8_input) {
  Description description(product, fp8_input);
  cublasLtMatmulPreferenceOpaque_t preference;
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    CheckBlas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
              "take a preference");
  };
  CheckBlas(cublasLtMatmulPreferenceInit(&preference), "take a preference");
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  // The other schemes round partial sums to BF16.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

  cublasLtMatmulHeuristicResult_t best;
  int found = 0;
  CheckBlas(cublasLtMatmulAlgoGetHeuristic(handle, &description.operation, &description.weights,
                                           &description.input, &description.output,
                                           &description.output, &preference, 1, &best, &found),
            "choose an algorithm");
  if (found == 0) CheckBlas(CUBLAS_STATUS_NOT_SUPPORTED, "choose an algorithm");
  return best.algo;
}

}  // namespace

int RoundUpTokens(int tokens) {
  if (tokens <= 8) return static_cast<int>(std::bit_ceil(static_cast<unsigned>(tokens)));
  const int group = tokens <= 64 ? 8 : tokens <= 256 ? 16 : tokens <= 512 ? 32 : 128;
  return CeilDiv(tokens, group) * group;
}

struct Blas::State {
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  DeviceBuffer<std::byte> workspace{kWorkspaceBytes};
  std::map<Problem, cublasLtMatmulAlgo_t> algorithms;
};

Blas::Blas() : state_(std::make_unique<State>()) {
  cublasLtHandle_t handle = nullptr;
  CheckBlas(cublasLtCreate(&handle), "start");
  state_->handle.reset(handle);
}

Blas::~Blas() = default;

void Blas::Multiply(const Product& product, cudaStream_t stream, Fp8Rows fp8_input) {
  const Problem problem{.outputs = product.weights.outputs,
                        .inputs = product.weights.inputs,
                        .tokens = RoundUpTokens(product.tokens),
                        .finish = product.finish,
                        .bias = product.weights.bias != nullptr,
                        .encoding = product.weights.encoding};
  auto known = state_->algorithms.find(problem);
  if (known == state_->algorithms.end()) {
    Product standard = product;
    standard.tokens = problem.tokens;
    known = state_->algorithms
                .emplace(problem, ChooseAlgorithm(state_->handle.get(), standard, fp8_input))
                .first;
  }
  Description description(product, fp8_input);
  const void* input = product.input;
  if (problem.encoding != Encoding::kBf16) input = fp8_input.data;
  const float alpha = 1;
  const float beta = product.finish == Finish::kAdd ? 1 : 0;
  CheckBlas(
      cublasLtMatmul(state_->handle.get(), &description.operation, &alpha, product.weights.data,
                     &description.weights, input, &description.input, &beta, product.output,
                     &description.output, product.output, &description.output, &known->second,
                     state_->workspace.data(), kWorkspaceBytes, stream),
      "multiply");
}

}  // namespace ridge::cuda
