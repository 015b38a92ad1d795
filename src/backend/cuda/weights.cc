#include "backend/cuda/weights.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <future>
#include <initializer_list>
#include <utility>

#include "backend/cuda/fp8.h"
#include "base/bf16.h"
#include "base/units.h"

namespace ridge::cuda {
namespace {

constexpr int64_t kStageBytes = 2 * kMiB;  // Holds the widest row as BF16.
constexpr int kMostThreads = 16;           // Enough to fill the bus.

// Puts a part of a tensor in `stage`, which is pinned, and queues its way to the device.
using Piece = std::function<void(std::byte* stage, cudaStream_t stream)>;

void Send(std::byte* to, const std::byte* stage, size_t bytes, cudaStream_t stream) {
  Check(cudaMemcpyAsync(to, stage, bytes, cudaMemcpyHostToDevice, stream), "copy weights");
}

void ReadRowsAsBf16(const TensorView& tensor, int64_t row, int64_t rows, std::byte* out) {
  const int64_t first = row * tensor.columns;
  const int64_t count = rows * tensor.columns;
  if (tensor.type == DType::kBf16) {
    std::memcpy(out, tensor.data + first * sizeof(Bf16), count * sizeof(Bf16));
    return;
  }
  std::vector<float> floats(count);
  ReadFloats(tensor, first, count, floats.data());
  std::ranges::transform(floats, reinterpret_cast<Bf16*>(out), Bf16::From);
}

// How the kernels can hold a tensor in FP8 without changing any that is already so.
Encoding Fp8EncodingOf(const TensorView& tensor, bool quantize) {
  const auto divides = [&](int size) {
    return tensor.rows % size == 0 && tensor.columns % size == 0;
  };
  if (!divides(kFp8VectorElements) || tensor.columns > kMostFp8Width) return Encoding::kBf16;
  if (tensor.type != DType::kE4M3) return quantize ? Encoding::kFp8Rows : Encoding::kBf16;
  if (tensor.scales.per != Scales::Per::kBlock) return Encoding::kFp8Rows;
  return divides(kScaleBlock) ? Encoding::kFp8Blocks : Encoding::kBf16;
}

// The Loader of LoadWeights. It copies nothing: it gives each tensor a place, and lists the pieces.
class Placer {
 public:
  using Vector = const bf16*;
  using Matrix = cuda::Matrix;

  // With a null `base`, it only measures.
  Placer(const WeightViews& views, NumberFormat format, std::byte* base)
      : fp8_(format == NumberFormat::kFp8), quantize_(!views.HasFp8()), base_(base) {}

  Vector LoadVector(const TensorView& view) {
    const auto* start = Align<bf16>();
    AppendBf16(view);
    return start;
  }
  Matrix LoadTable(const TensorView& view) { return Stack({{.weight = view}}, Encoding::kBf16); }
  Matrix LoadMatrix(const LinearView& view) { return Stack({view}); }
  Matrix LoadGated(const LinearView& gate, const LinearView& up) { return Stack({gate, up}); }
  Matrix LoadQkv(const LinearView& q, const LinearView& k, const LinearView& v) {
    return Stack({q, k, v});
  }

  size_t bytes() const { return end_; }
  const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  using Parts = std::initializer_list<LinearView>;

  std::byte* At(size_t offset) const { return base_ == nullptr ? nullptr : base_ + offset; }

  template <typename T>
  const T* Align() {
    end_ = CeilDiv(end_, kAlignmentBytes) * kAlignmentBytes;
    return reinterpret_cast<const T*>(At(end_));
  }

  // Places rows that fill(first row, rows, stage) writes as the device is to hold them.
  void Append(int64_t rows, int64_t row_bytes, const auto& fill) {
    for (int64_t row = 0; row < rows; row += kStageBytes / row_bytes) {
      const int64_t count = std::min(kStageBytes / row_bytes, rows - row);
      pieces_.emplace_back([=, to = At(end_)](std::byte* stage, cudaStream_t stream) {
        fill(row, count, stage);
        Send(to, stage, count * row_bytes, stream);
      });
      end_ += count * row_bytes;
    }
  }

  void AppendBf16(const TensorView& view) {
    Append(view.rows, view.columns * ElementBytes(Encoding::kBf16),
           std::bind_front(ReadRowsAsBf16, view));
  }

  void AppendFp8(const TensorView& view) {
    Append(view.rows, view.columns, [view](int64_t row, int64_t rows, std::byte* stage) {
      std::memcpy(stage, view.data + row * view.columns, rows * view.columns);
    });
  }

  // A tensor's one scale is repeated for each row, so that tensors can be stacked.
  void AppendScales(const TensorView& view, const Matrix& matrix) {
    const bool blocks = matrix.encoding == Encoding::kFp8Blocks;
    const int64_t height = blocks ? kScaleBlock : 1;
    const int64_t stride = blocks ? matrix.scale_stride() : 1;
    Append(view.rows / height, stride * int64_t{sizeof(float)},
           [=](int64_t first, int64_t rows, std::byte* stage) {
             for (int64_t i = 0; i < rows * stride; ++i) {
               const int64_t column = i % stride * kScaleBlock;
               reinterpret_cast<float*>(stage)[i] =
                   column < view.columns ? ScaleAt(view, (first + i / stride) * height, column) : 0;
             }
           });
  }

  // The kernel reads the stage itself, so the device never holds the BF16.
  void AppendQuantized(const TensorView& view, size_t scales) {
    const int64_t most = kStageBytes / (view.columns * ElementBytes(Encoding::kBf16));
    for (int64_t row = 0; row < view.rows; row += most) {
      const Quantization work = {
          .rows = static_cast<int>(std::min(most, view.rows - row)),
          .width = static_cast<int>(view.columns),
          .out = {At(end_), reinterpret_cast<float*>(At(scales + row * sizeof(float)))}};
      pieces_.emplace_back([=](std::byte* stage, cudaStream_t stream) {
        ReadRowsAsBf16(view, row, work.rows, stage);
        LaunchQuantize(reinterpret_cast<const bf16*>(stage), work, {.stream = stream});
      });
      end_ += work.rows * view.columns;
    }
  }

  // Parts that cannot share an encoding are widened.
  Matrix Stack(Parts parts) {
    const auto encoding_of = [&](const LinearView& part) {
      return Fp8EncodingOf(part.weight, quantize_);
    };
    const Encoding first = encoding_of(*parts.begin());
    const bool alike = std::ranges::count(parts, first, encoding_of) == std::ssize(parts);
    return Stack(parts, fp8_ && alike ? first : Encoding::kBf16);
  }

  Matrix Stack(Parts parts, Encoding encoding) {
    int rows = 0;
    for (const LinearView& part : parts) rows += static_cast<int>(part.weight.rows);
    Matrix matrix{.outputs = PadToVectors(rows),
                  .inputs = static_cast<int>(parts.begin()->weight.columns),
                  .encoding = encoding};
    if (encoding == Encoding::kBf16) {
      matrix.data = Align<void>();
      for (const LinearView& part : parts) AppendBf16(part.weight);
      end_ += sizeof(bf16) * (matrix.outputs - rows) * matrix.inputs;
    } else if (quantize_) {
      matrix.scales = Align<float>();
      size_t scales = std::exchange(end_, end_ + rows * sizeof(float));
      matrix.data = Align<void>();
      for (const LinearView& part : parts) {
        AppendQuantized(part.weight, scales);
        scales += part.weight.rows * sizeof(float);
      }
    } else {
      matrix.scales = Align<float>();
      for (const LinearView& part : parts) AppendScales(part.weight, matrix);
      matrix.data = Align<void>();
      for (const LinearView& part : parts) AppendFp8(part.weight);
    }
    if (parts.begin()->bias) {
      matrix.bias = Align<bf16>();
      for (const LinearView& part : parts) AppendBf16(part.bias.value());
    }
    return matrix;
  }

  bool fp8_;
  bool quantize_;
  std::byte* base_;
  size_t end_ = 0;
  std::vector<Piece> pieces_;
};

// Each thread fills one half of its pinned buffer while the device reads the other.
void Upload(const std::vector<Piece>& pieces, int threads) {
  int device = 0;
  Check(cudaGetDevice(&device), "name the current GPU");
  const PinnedBuffer<std::byte> staging(2 * kStageBytes * threads);
  std::atomic<size_t> next = 0;
  const auto work = [&](std::byte* halves) {
    Check(cudaSetDevice(device), "open the GPU");
    const std::array streams = {MakeStream(), MakeStream()};
    const auto await = [&](int half) {
      Check(cudaStreamSynchronize(streams[half].get()), "copy weights");
    };
    for (int half = 0;; half ^= 1) {
      const size_t index = next++;
      if (index >= pieces.size()) break;
      await(half);
      pieces[index](halves + half * kStageBytes, streams[half].get());
    }
    await(0);
    await(1);
  };
  std::vector<std::future<void>> workers;
  for (int thread = 0; thread < threads; ++thread) {
    workers.push_back(
        std::async(std::launch::async, work, staging.data() + 2 * kStageBytes * thread));
  }
  for (auto& worker : workers) worker.get();
}

}  // namespace

size_t DeviceWeights::Bytes(const WeightViews& views, NumberFormat format) {
  Placer placer(views, format, nullptr);
  LoadWeights(views, placer);
  return placer.bytes();
}

DeviceWeights::DeviceWeights(const WeightViews& views, NumberFormat format, int threads)
    : memory_(Bytes(views, format)) {
  Placer placer(views, format, memory_.data());
  pointers_ = LoadWeights(views, placer);
  Upload(placer.pieces(), std::clamp(threads, 1, kMostThreads));
}

// Scales add a thousandth or so, and are left out.
double DeviceWeights::LayerParameterBytes() const {
  double parameters = 0;
  double bytes = 0;
  for (const WeightPointers::Layer& layer : pointers_.layers) {
    for (const Matrix& matrix : {layer.qkv, layer.attention_out, layer.gate_up, layer.down}) {
      const double count = static_cast<double>(matrix.outputs) * matrix.inputs;
      parameters += count;
      bytes += count * ElementBytes(matrix.encoding);
    }
  }
  return bytes / parameters;
}

}  // namespace ridge::cuda
