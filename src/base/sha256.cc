#include "base/sha256.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include "base/error.h"

namespace ridge {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  RIDGE_ASSERT(EVP_DigestInit_ex2(context_.get(), EVP_sha256(), nullptr) == 1);
}

Sha256& Sha256::Add(std::span<const std::byte> bytes) {
  RIDGE_ASSERT(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

Sha256& Sha256::AddField(char tag, std::span<const std::byte> bytes) {
  const std::array<uint64_t, 2> header = {static_cast<uint8_t>(tag), bytes.size()};
  return Add(std::as_bytes(std::span(header))).Add(bytes);
}

Sha256::Digest Sha256::Finish() {
  Digest digest;
  RIDGE_ASSERT(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  RIDGE_ASSERT(EVP_DigestInit_ex2(context_.get(), nullptr, nullptr) == 1);
  return digest;
}

std::string Sha256::FinishHex() { return fmt::format("{:02x}", fmt::join(Finish(), "")); }

}  // namespace ridge
