#include <algorithm>
#include <ctime>
#include <string>

#include "base/ascii.h"
#include "base/error.h"
#include "base/quote.h"
#include "trace/formats.h"

namespace ridge {
namespace {

// 01/02/2024 is missing because it is two different days.
constexpr std::array kFormats = {"%Y-%m-%d %T", "%Y-%m-%dT%T", "%Y/%m/%d %T", "%d.%m.%Y %T",
                                 "%d %b %Y %T", "%d-%b-%Y %T", "%b %d, %Y %T"};

std::optional<Seconds> ParseAs(const std::string& text, const char* format) {
  std::tm fields{};
  const char* end = strptime(text.c_str(), format, &fields);
  if (end == nullptr) return std::nullopt;
  const std::chrono::year_month_day date =
      std::chrono::year(1900 + fields.tm_year) / (fields.tm_mon + 1) / fields.tm_mday;
  if (!date.ok() || date.year() < std::chrono::year(1970)) return std::nullopt;
  Seconds time = std::chrono::sys_days{date}.time_since_epoch() +
                 Seconds(3600 * fields.tm_hour + 60 * fields.tm_min + fields.tm_sec);

  std::string_view rest = end;
  if (rest.starts_with('.') || rest.starts_with(',')) {
    const size_t length = std::min(rest.find_first_not_of("0123456789", 1), rest.size());
    time += Seconds(
        *ToNumber<double>("0." + std::string(rest.substr(1, std::min<size_t>(length - 1, 9)))));
    rest.remove_prefix(length);
  }
  if (rest.empty() || rest == " UTC") return time;
  end = strptime(rest.data(), "%z", &fields);
  if (end == nullptr || *end != '\0') return std::nullopt;
  return time - Seconds(fields.tm_gmtoff);
}

}  // namespace

Seconds ParseTimestamp(std::string_view text) {
  const std::string terminated(text);
  for (const char* format : kFormats) {
    if (const std::optional<Seconds> time = ParseAs(terminated, format)) return *time;
  }
  throw Error(ErrorCode::kInvalidArgument,
              "TIMESTAMP is {}; write a date, year first, and a 24-hour time with seconds, such "
              "as 2023-11-16 18:15:46.68",
              Quoted(text));
}

}  // namespace ridge
