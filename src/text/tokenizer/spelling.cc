#include "text/tokenizer/spelling.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <optional>

#include "text/marked_text.h"
#include "text/unicode.h"

namespace ridge {
namespace {

// A printable byte is the Latin-1 character of its value. The rest count up from U+0100.
struct ByteAlphabet {
  ByteAlphabet() {
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const char32_t code = printable ? byte : spare++;
      spellings[byte] = EncodeCharacter(code);
      bytes[code] = static_cast<char>(byte);
    }
  }

  std::array<std::string, 256> spellings;
  std::array<std::optional<char>, 512> bytes;
};

const ByteAlphabet& Alphabet() {
  static const ByteAlphabet alphabet;
  return alphabet;
}

// An added token may hold characters outside the alphabet, and then stands for itself.
std::string DecodeByteLevel(std::string_view spelling) {
  const auto& table = Alphabet().bytes;
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const auto [code, size] = CharacterAt(spelling, at);
    if (code >= table.size() || !table[code]) return std::string(spelling);
    bytes += *table[code];
    at += size;
  }
  return bytes;
}

std::optional<uint8_t> ParseFallbackByte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return {};
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return byte;
}

}  // namespace

const std::string& ByteLevelSpelling(uint8_t byte) { return Alphabet().spellings[byte]; }

std::string FallbackSpelling(uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

DecodedToken DecodeSpelling(const DecoderSpec& decoder, std::string_view spelling) {
  if (decoder.byte_level) return {DecodeByteLevel(spelling)};
  MarkedText text{std::string(spelling)};
  for (const ReplaceStep& step : decoder.replacements) {
    text = text.Replace(step.from, step.to);
  }
  if (const auto byte = ParseFallbackByte(text.view()); byte && decoder.byte_fallback) {
    return {.bytes = std::string(1, static_cast<char>(*byte)), .is_fallback_byte = true};
  }
  return {std::string(text.view())};
}

}  // namespace ridge
