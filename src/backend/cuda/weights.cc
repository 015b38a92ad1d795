#include "backend/cuda/weights.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <future>
#include <initializer_list>

#include "base/bf16.h"
#include "base/units.h"

namespace ridge::cuda {
namespace {

constexpr int64_t kPieceElements = kMiB;
constexpr size_t kAlignmentElements = kAlignmentBytes / sizeof(bf16);
constexpr int kMostThreads = 16;  // Enough to fill the bus.

// A part of a tensor, small enough to stage.
struct Piece {
  TensorView tensor;
  int64_t first = 0;
  int64_t count = 0;
  size_t offset = 0;  // In the device's memory, in elements.
};

// The Loader of LoadWeights. It copies nothing: it gives each tensor a place, and lists the pieces.
class Placer {
 public:
  using Vector = const bf16*;
  using Matrix = cuda::Matrix;

  // With a null `base`, it only measures.
  explicit Placer(const bf16* base) : base_(base) {}

  Vector LoadVector(const TensorView& view) {
    const bf16* start = Align();
    Append(view);
    return start;
  }
  Matrix LoadMatrix(const LinearView& view) { return Stack({view}); }
  Matrix LoadGated(const LinearView& gate, const LinearView& up) { return Stack({gate, up}); }
  Matrix LoadQkv(const LinearView& q, const LinearView& k, const LinearView& v) {
    return Stack({q, k, v});
  }

  size_t elements() const { return end_; }
  const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  const bf16* Align() {
    end_ = CeilDiv(end_, kAlignmentElements) * kAlignmentElements;
    return base_ == nullptr ? nullptr : base_ + end_;
  }

  void Append(const TensorView& view) {
    for (int64_t first = 0; first < view.elements(); first += kPieceElements) {
      pieces_.push_back({.tensor = view,
                         .first = first,
                         .count = std::min(kPieceElements, view.elements() - first),
                         .offset = end_ + first});
    }
    end_ += view.elements();
  }

  Matrix Stack(std::initializer_list<LinearView> parts) {
    Matrix matrix{.data = Align(), .inputs = static_cast<int>(parts.begin()->weight.columns)};
    int rows = 0;
    for (const LinearView& part : parts) {
      Append(part.weight);
      rows += static_cast<int>(part.weight.rows);
    }
    matrix.outputs = PadToVectors(rows);
    end_ += static_cast<size_t>(matrix.outputs - rows) * matrix.inputs;
    if (parts.begin()->bias) {
      matrix.bias = Align();
      for (const LinearView& part : parts) Append(part.bias.value());
    }
    return matrix;
  }

  const bf16* base_;
  size_t end_ = 0;
  std::vector<Piece> pieces_;
};

void ReadPiece(const Piece& piece, Bf16* out) {
  if (piece.tensor.type == DType::kBf16) {
    std::memcpy(out, piece.tensor.data + piece.first * sizeof(Bf16), piece.count * sizeof(Bf16));
    return;
  }
  std::vector<float> floats(piece.count);
  ReadFloats(piece.tensor, piece.first, piece.count, floats.data());
  std::ranges::transform(floats, out, Bf16::From);
}

// Each thread fills one half of its pinned buffer while the device reads the other.
void Upload(const std::vector<Piece>& pieces, bf16* memory, int threads) {
  int device = 0;
  Check(cudaGetDevice(&device), "name the current GPU");
  const PinnedBuffer<Bf16> staging(2 * kPieceElements * threads);
  std::atomic<size_t> next = 0;
  const auto work = [&](Bf16* halves) {
    Check(cudaSetDevice(device), "open the GPU");
    const std::array streams = {MakeStream(), MakeStream()};
    const auto await = [&](int half) {
      Check(cudaStreamSynchronize(streams[half].get()), "copy weights");
    };
    for (int half = 0;; half ^= 1) {
      const size_t index = next++;
      if (index >= pieces.size()) break;
      const Piece& piece = pieces[index];
      Bf16* stage = halves + half * kPieceElements;
      await(half);
      ReadPiece(piece, stage);
      Check(cudaMemcpyAsync(memory + piece.offset, stage, piece.count * sizeof(Bf16),
                            cudaMemcpyHostToDevice, streams[half].get()),
            "copy weights");
    }
    await(0);
    await(1);
  };
  std::vector<std::future<void>> workers;
  for (int thread = 0; thread < threads; ++thread) {
    workers.push_back(
        std::async(std::launch::async, work, staging.data() + 2 * kPieceElements * thread));
  }
  for (auto& worker : workers) worker.get();
}

}  // namespace

size_t DeviceWeights::Bytes(const WeightViews& views) {
  Placer placer(nullptr);
  LoadWeights(views, placer);
  return placer.elements() * sizeof(bf16);
}

DeviceWeights::DeviceWeights(const WeightViews& views, int threads)
    : memory_(Bytes(views) / sizeof(bf16)) {
  Placer placer(memory_.data());
  pointers_ = LoadWeights(views, placer);
  Upload(placer.pieces(), memory_.data(), std::clamp(threads, 1, kMostThreads));
}

}  // namespace ridge::cuda
