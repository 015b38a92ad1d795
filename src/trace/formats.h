// The readers of single lines. Each throws an Error that leaves the file and line to its caller.
// Private to this library.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/ascii.h"
#include "trace/trace.h"

namespace ridge {

// Data frames write whole numbers as 12.0. Longer fractions may be thousands, as in 1.000, and a
// spreadsheet's 1.31E+03 has lost digits.
template <typename Number>
std::optional<Number> ToWholeNumber(std::string_view text) {
  if (text.ends_with(".0")) text.remove_suffix(2);
  return ToNumber<Number>(text);
}

// `field` names the value in a message.
int ParseTokenCount(std::string_view field, std::string_view text);

// A date and time, as the time since 1970.
Seconds ParseTimestamp(std::string_view text);

TraceRequest ParseMooncakeLine(std::string_view line);

// Where an Azure trace keeps its values.
class AzureColumns {
 public:
  // Empty if `line` is not the header.
  static std::optional<AzureColumns> FromHeader(std::string_view line);

  // Empty for a row of empty cells.
  std::optional<TraceRequest> ParseRow(std::string_view line) const;

 private:
  char delimiter_ = ',';
  size_t count_ = 0;
  std::array<size_t, 3> indices_{};  // Of the time, the input and the output.
};

}  // namespace ridge
