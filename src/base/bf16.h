#pragma once

#include <bit>
#include <cstdint>

namespace ridge {

// A bfloat16 on the host: the upper half of a float.
struct Bf16 {
  uint16_t bits = 0;

  // Rounds to nearest, ties to even, as GPUs and PyTorch do.
  static Bf16 From(float value) {
    if (value != value) return {0x7fc0};
    const auto word = std::bit_cast<uint32_t>(value);
    return {static_cast<uint16_t>((word + 0x7fff + ((word >> 16) & 1)) >> 16)};
  }

  float ToFloat() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace ridge
