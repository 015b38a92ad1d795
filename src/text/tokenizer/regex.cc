#include "text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <string>

#include "base/error.h"

namespace ridge {
namespace {

// The usual patterns backtrack once over a run of white space, which may be a whole prompt.
constexpr uint32_t kMatchLimit = 1U << 30;

std::string ErrorText(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// The start of `rest` if the two engines read it differently, or else nothing.
std::string_view Disputed(std::string_view rest, bool in_class) {
  if (rest.starts_with("\\p{") || rest.starts_with("\\P{")) {
    // General categories, of one or two letters, agree. Scripts do not.
    const size_t close = rest.find('}');
    return close > 5 ? rest.substr(0, close + 1) : "";
  }
  for (const std::string_view escape : {"\\w", "\\W", "\\b", "\\B", "\\h", "\\H", "\\v", "\\Q"}) {
    if (rest.starts_with(escape)) return escape;
  }
  if (in_class) return rest.starts_with('[') ? "[" : rest.starts_with("&&") ? "&&" : "";
  if (rest.starts_with("(?m") || rest.starts_with("{,")) return rest.substr(0, 3);
  if (rest.size() > 2 && std::isdigit(static_cast<unsigned char>(rest[0])) &&
      rest.substr(1, 2) == "}+") {
    return "}+";
  }
  return "";
}

std::string Translate(std::string_view pattern) {
  std::string translated;
  bool in_class = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    if (const std::string_view syntax = Disputed(rest, in_class); !syntax.empty()) {
      throw Error(ErrorCode::kUnimplemented, "'{}' in the pattern '{}' is not supported", syntax,
                  pattern);
    }
    const std::string_view unit = rest.substr(0, rest.front() == '\\' ? 2 : 1);
    if (unit == "[" || unit == "]") in_class = unit == "[";
    // PCRE2's own \s also holds U+180E.
    translated += unit == "\\s" ? "\\p{White_Space}" : unit == "\\S" ? "\\P{White_Space}" : unit;
    rest.remove_prefix(unit.size());
  }
  return translated;
}

struct MatchState {
  MatchState() { pcre2_set_match_limit(context.get(), kMatchLimit); }

  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string translated = Translate(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                            &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    throw Error(ErrorCode::kUnimplemented, "the pattern '{}' is not supported: {}", pattern,
                ErrorText(error));
  }
  // Where executable memory is forbidden this fails, and pcre2_match interprets the pattern.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::optional<ByteRange> Regex::Find(std::string_view text, size_t from) const {
  thread_local const MatchState state;
  const int result =
      pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                  PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, state.data.get(), state.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    throw Error(ErrorCode::kResourceExhausted,
                "the tokenizer's pattern gave up at byte {} of the text ({}); send less text", from,
                ErrorText(result));
  }
  const PCRE2_SIZE* match = pcre2_get_ovector_pointer(state.data.get());
  return ByteRange{match[0], match[1]};
}

}  // namespace ridge
