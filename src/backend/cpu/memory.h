#pragma once

#include <cstddef>
#include <span>

namespace ridge::cpu {

inline constexpr size_t kCacheLineBytes = 64;

// The most floats that a kernel handles at once: two vectors of AVX-512.
inline constexpr int kWidestPanel = 32;

// Owns zeroed, page-aligned memory that is committed only when touched, in huge pages if possible.
class Mapping {
 public:
  explicit Mapping(size_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

// A view of rows of floats. It knows neither their number nor their width.
struct Rows {
  float* data = nullptr;
  size_t stride = 0;

  float* operator[](size_t row) const { return data + row * stride; }
  Rows From(size_t row, size_t column = 0) const { return {(*this)[row] + column, stride}; }
};

// Owns rows that start on cache lines, each padded so that kernels may run on to the end of a
// panel.
class RowBuffer {
 public:
  RowBuffer(size_t rows, size_t width) : stride_(Stride(width)), memory_(Bytes(rows, width)) {}

  static size_t Bytes(size_t rows, size_t width) { return rows * Stride(width) * sizeof(float); }

  Rows rows() const { return {reinterpret_cast<float*>(memory_.bytes().data()), stride_}; }
  float* operator[](size_t row) const { return rows()[row]; }

 private:
  static size_t Stride(size_t width);

  size_t stride_;
  Mapping memory_;
};

}  // namespace ridge::cpu
