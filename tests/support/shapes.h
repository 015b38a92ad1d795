#pragma once

#include "model/shape.h"
#include "protocol/worker_info.h"

namespace ridge {

inline constexpr ModelShape kLlama8b = {.layers = 32,
                                        .hidden = 4096,
                                        .heads = 32,
                                        .kv_heads = 8,
                                        .head_dim = 128,
                                        .ffn = 14336,
                                        .vocab = 128256,
                                        .max_context = 131072};

inline constexpr Roofline kH100 = {.flops_per_second = 683e12, .bytes_per_second = 3231e9};

}  // namespace ridge
