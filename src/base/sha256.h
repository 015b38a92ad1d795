#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace ridge {

// An incremental SHA-256. Finish() starts the next digest, so one object can make many.
class Sha256 {
 public:
  using Digest = std::array<uint8_t, 32>;

  Sha256();

  Sha256& Add(std::span<const std::byte> bytes);

  // Adds `tag`, the length and the bytes, so that no two lists of fields hash alike.
  Sha256& AddField(char tag, std::span<const std::byte> bytes);
  Sha256& AddField(char tag, std::string_view text) {
    return AddField(tag, std::as_bytes(std::span(text)));
  }

  Digest Finish();
  std::string FinishHex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace ridge
