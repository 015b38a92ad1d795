#include "cli/flags.h"

#include "base/quote.h"
#include "config/values.h"

namespace ridge::cli {
namespace {

constexpr int kMaxLength = 100'000'000;

LengthRange ParseRange(std::string_view text) {
  const size_t dash = text.find('-', 1);
  const int least = ParseCount(text.substr(0, dash), kMaxLength);
  if (dash == std::string_view::npos) return {least, least};
  const int most = ParseCount(text.substr(dash + 1), kMaxLength);
  if (most < least) {
    throw Error(ErrorCode::kInvalidArgument, "{} runs backwards; write {}-{}", Quoted(text), most,
                least);
  }
  return {least, most};
}

}  // namespace

Lengths ParseLengths(const std::string& input, const std::string& output) {
  return {.input = ParseAs("--input", input, ParseRange),
          .output = ParseAs("--output", output, ParseRange)};
}

// Written so that it refuses NaN.
void RequireWithin(const char* flag, std::optional<double> value, double least, double most) {
  if (value && !(*value >= least && *value <= most)) {
    throw Error(ErrorCode::kInvalidArgument, "{} is {:g}; give a number from {:g} to {:g}", flag,
                *value, least, most);
  }
}

}  // namespace ridge::cli
