// What config.json says of quantization. Private to this library.
#pragma once

#include "model/json_object.h"

namespace ridge {

// Whether matrices may be stored as E4M3 with scales. Which ones are, and what shares a scale, is
// read from the tensors. Throws, naming the key, on any other kind of quantization.
bool DeclaresFp8(const JsonObject& config);

}  // namespace ridge
