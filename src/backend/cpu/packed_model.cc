#include "backend/cpu/packed_model.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/units.h"

namespace ridge::cpu {
namespace {

// Copies `count` elements of `type` between arrays whose strides are given in elements.
void CopyStrided(DType type, int count, const std::byte* from, size_t from_stride, std::byte* to,
                 size_t to_stride) {
  const auto copy = [&](auto element) {
    constexpr size_t kBytes = sizeof element;
    for (int i = 0; i < count; ++i) {
      std::memcpy(to + i * to_stride * kBytes, from + i * from_stride * kBytes, kBytes);
    }
  };
  type == DType::kF32 ? copy(uint32_t{}) : copy(uint16_t{});
}

// Where the first of an output's weights lies in a matrix.
size_t OutputOffset(const Matrix& matrix, int lanes, int output) {
  return output / (2 * lanes) * matrix.panel_bytes +
         PanelSlot(matrix.type, output % (2 * lanes), lanes) * ElementBytes(matrix.type);
}

// The Loader of engine/weights.h. Given no memory, it only counts the bytes that it would use.
class Loader {
 public:
  using Vector = cpu::Vector;
  using Matrix = cpu::Matrix;

  Loader(int lanes, std::byte* memory, ThreadPool* threads)
      : lanes_(lanes), memory_(memory), threads_(threads) {}

  size_t bytes() const { return used_; }

  Vector LoadVector(const TensorView& view) {
    auto* values = reinterpret_cast<float*>(Take(view.elements() * sizeof(float)));
    if (values == nullptr) return {};
    ReadFloats(view, 0, view.elements(), values);
    return {values, static_cast<size_t>(view.elements())};
  }

  Matrix LoadTable(const TensorView& table) { return LoadMatrix({.weight = table}); }
  Matrix LoadMatrix(const LinearView& linear) { return Stack({&linear}); }

  Matrix LoadQkv(const LinearView& q, const LinearView& k, const LinearView& v) {
    return Stack({&q, &k, &v});
  }

  // Each panel holds a vector of gates and the vector of values that they apply to.
  Matrix LoadGated(const LinearView& gate, const LinearView& up) {
    const int outputs = CeilDiv(static_cast<int>(gate.weight.rows), lanes_) * 2 * lanes_;
    return Pack({&gate, &up}, outputs, [&](int output) {
      return Source{output / lanes_ % 2 == 0 ? &gate : &up,
                    output / (2 * lanes_) * lanes_ + output % lanes_};
    });
  }

 private:
  using Parts = std::vector<const LinearView*>;

  // The row of the checkpoint that an output comes from. Past a tensor's end it is padding.
  struct Source {
    const LinearView* linear = nullptr;
    int64_t row = 0;
  };

  std::byte* Take(size_t bytes) {
    const size_t offset = used_;
    used_ += CeilDiv(bytes, kCacheLineBytes) * kCacheLineBytes;
    return memory_ != nullptr ? memory_ + offset : nullptr;
  }

  Matrix Stack(const Parts& parts) {
    int outputs = 0;
    for (const LinearView* part : parts) outputs += static_cast<int>(part->weight.rows);
    return Pack(parts, outputs, [&](int64_t row) {
      size_t part = 0;
      while (row >= parts[part]->weight.rows) row -= parts[part++]->weight.rows;
      return Source{parts[part], row};
    });
  }

  template <typename SourceOf>
  Matrix Pack(const Parts& parts, int outputs, const SourceOf& source_of) {
    const int columns = 2 * lanes_;
    Matrix matrix{.type = PackedType(parts[0]->weight),
                  .inputs = static_cast<int>(parts[0]->weight.columns),
                  .panels = CeilDiv(outputs, columns)};
    bool biased = false;
    for (const LinearView* part : parts) {
      if (part->weight.type != matrix.type) matrix.type = DType::kF32;  // It holds any of them.
      biased = biased || part->bias;
    }
    // An odd number of cache lines keeps a tile's panels out of each other's cache sets.
    const size_t bytes = ElementBytes(matrix.type) * columns * matrix.inputs;
    matrix.panel_bytes = (CeilDiv(bytes, kCacheLineBytes) | 1) * kCacheLineBytes;
    std::byte* data = Take(matrix.panels * matrix.panel_bytes);
    auto* bias =
        biased ? reinterpret_cast<float*>(Take(sizeof(float) * matrix.panels * columns)) : nullptr;
    matrix.data = data;
    matrix.bias = bias;
    if (data == nullptr) return matrix;

    threads_->Run(matrix.panels, [&](int panel, int /*thread*/) {
      const int end = std::min(outputs, (panel + 1) * columns);
      for (int output = panel * columns; output < end; ++output) {
        const auto [linear, row] = source_of(output);
        if (row >= linear->weight.rows) continue;
        PackRow(linear->weight, row, matrix.type, data + OutputOffset(matrix, lanes_, output));
        if (linear->bias) ReadFloats(*linear->bias, row, 1, bias + output);
      }
    });
    return matrix;
  }

  void PackRow(const TensorView& tensor, int64_t row, DType type, std::byte* to) const {
    const std::byte* from = tensor.data + row * tensor.columns * ElementBytes(tensor.type);
    std::vector<float> widened;
    if (tensor.type != type) {
      widened.resize(tensor.columns);
      ReadFloats(tensor, row * tensor.columns, tensor.columns, widened.data());
      from = reinterpret_cast<const std::byte*>(widened.data());
    }
    CopyStrided(type, static_cast<int>(tensor.columns), from, 1, to, 2 * lanes_);
  }

  int lanes_;
  std::byte* memory_;
  ThreadPool* threads_;
  size_t used_ = 0;
};

}  // namespace

PackedModel::PackedModel(const WeightViews& views, int lanes, ThreadPool& threads)
    : memory_(Bytes(views, lanes)) {
  Loader loader(lanes, memory_.bytes().data(), &threads);
  weights_ = LoadWeights(views, loader);
}

size_t PackedModel::Bytes(const WeightViews& views, int lanes) {
  Loader counter(lanes, nullptr, nullptr);
  LoadWeights(views, counter);
  return counter.bytes();
}

void UnpackOutput(const Matrix& matrix, int lanes, int output, float* out) {
  constexpr int kBatch = 256;
  std::array<std::byte, kBatch * sizeof(float)> gathered;
  const size_t stride = 2 * lanes;
  const std::byte* weights = matrix.data + OutputOffset(matrix, lanes, output);
  for (int first = 0; first < matrix.inputs; first += kBatch) {
    const int count = std::min(kBatch, matrix.inputs - first);
    CopyStrided(matrix.type, count, weights + first * stride * ElementBytes(matrix.type), stride,
                gathered.data(), 1);
    ReadFloats({.type = matrix.type, .rows = 1, .columns = count, .data = gathered.data()}, 0,
               count, out + first);
  }
}

}  // namespace ridge::cpu
