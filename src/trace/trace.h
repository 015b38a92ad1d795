// Recorded workloads: when requests came, how long they were, and which shared a prefix.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace ridge {

inline constexpr int kTraceBlockTokens = 512;

struct TraceRequest {
  Seconds arrival{};  // After the first request's.
  int input_tokens = 0;
  int output_tokens = 0;

  // An id for each kTraceBlockTokens of the prompt, from its start. Blocks with the same id hold
  // the same tokens. Whatever these do not cover is shared with no other request.
  std::vector<uint64_t> blocks;

  bool operator==(const TraceRequest&) const = default;
};

// In order of arrival.
using Trace = std::vector<TraceRequest>;

// Reads Azure's CSV or Mooncake's JSON lines, whichever the content is. The result is never empty.
// Throws an Error of the form "NAME:LINE: what is wrong; the way out".
Trace ParseTrace(std::string_view text, const std::string& name);
Trace ReadTrace(const std::filesystem::path& file);

}  // namespace ridge
