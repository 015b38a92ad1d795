#pragma once

#include <span>

#include "text/marked_text.h"
#include "text/tokenizer/spec.h"

namespace ridge {

// Applies a tokenizer's normalisers in order. What is made from marked text is marked.
MarkedText Normalize(std::span<const NormalizerStep> steps, MarkedText text);

}  // namespace ridge
