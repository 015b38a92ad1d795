// What the CUDA backend says when it cannot start.
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/random_weights.h"
#include "base/units.h"
#include "support/catch.h"

namespace ridge::cuda {
namespace {

TEST_CASE("a backend that cannot start names the cause", "[refusal]") {
  ModelShape shape = {.layers = 1,
                      .hidden = 64,
                      .heads = 1,
                      .kv_heads = 1,
                      .head_dim = 64,
                      .ffn = 64,
                      .vocab = 99,
                      .max_context = 64};
  BackendOptions options = {.kv_pages = 4};
  const auto start = [&] { return MakeBackend(shape, RandomWeights(shape).views(), options); };

  SECTION("nothing is wrong") { CHECK(start()->info().pages == 4); }
  SECTION("no such device") {
    options.device_index = 999;
    CHECK_THROWS_WITH(start(), HasText("there is no cuda:999"));
  }
  SECTION("too little memory") {
    options.memory_bytes = kMiB;
    CHECK_THROWS_WITH(start(), HasText("the model is too large for cuda:0"));
  }
  SECTION("FP8 activations without FP8 weights") {
    options.precision.activations = NumberFormat::kFp8;
    CHECK_THROWS_WITH(start(), HasText("`activations` is fp8, but"));
  }
  SECTION("FP8 activations with the portable kernels") {
    options.precision = {NumberFormat::kFp8, NumberFormat::kFp8};
    options.portable_kernels = true;
    CHECK_THROWS_WITH(start(), HasText("takes a Hopper GPU with `kernels: auto`"));
  }
  SECTION("rows that are not whole vectors") {
    shape.ffn = 60;
    CHECK_THROWS_WITH(start(), HasText("intermediate_size is 60"));
  }
  SECTION("heads of another size") {
    shape.head_dim = 48;
    CHECK_THROWS_WITH(start(), HasText("head_dim is 48"));
  }
}

}  // namespace
}  // namespace ridge::cuda
