// Text from a file or a peer, made safe to put in a one-line message.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace ridge {

// Escapes every byte that is not printable ASCII, and cuts what is long.
inline std::string Printable(std::string_view text) {
  constexpr size_t kMaxBytes = 120;
  std::string shown;
  for (const char c : text.substr(0, kMaxBytes)) {
    const auto byte = static_cast<unsigned char>(c);
    shown += byte >= ' ' && byte <= '~' ? std::string(1, c) : fmt::format("\\x{:02x}", byte);
  }
  return text.size() > kMaxBytes ? shown + "..." : shown;
}

inline std::string Quoted(std::string_view text) { return '"' + Printable(text) + '"'; }

}  // namespace ridge
