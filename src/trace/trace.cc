#include "trace/trace.h"

#include <algorithm>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file.h"
#include "base/quote.h"
#include "trace/formats.h"

namespace ridge {
namespace {

constexpr size_t kMaxFileBytes = 2 * kGiB;  // A week of Azure's requests is about 1 GiB.
constexpr size_t kMaxLineBytes = kMiB;
constexpr int kMaxTitleLines = 100;
constexpr int kMaxTokens = 100'000'000;

// Removes a line from `text`, whichever of LF, CRLF and CR ends it.
std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  return line;
}

// Learns the format from the first line that shows it.
class LineReader {
 public:
  std::optional<TraceRequest> Read(std::string_view line) {
    if (line.size() > kMaxLineBytes) {
      throw Error(ErrorCode::kInvalidArgument, "the line is over {}; write one request a line",
                  FormatBytes(kMaxLineBytes));
    }
    const std::string_view trimmed = Trimmed(line);
    if (trimmed.empty() || trimmed.starts_with('#')) return std::nullopt;
    if (columns_) return columns_->ParseRow(line);
    json_ = json_ || trimmed.starts_with('{');
    if (json_) return ParseMooncakeLine(trimmed);
    columns_ = AzureColumns::FromHeader(line);
    return std::nullopt;
  }

  bool knows_format() const { return json_ || columns_; }

 private:
  bool json_ = false;
  std::optional<AzureColumns> columns_;
};

}  // namespace

int ParseTokenCount(std::string_view field, std::string_view text) {
  const int count = ToWholeNumber<int>(text).value_or(0);
  if (count < 1 || count > kMaxTokens) {
    throw Error(ErrorCode::kInvalidArgument,
                "{} is {}; write a whole number from 1 to {}, in digits alone", field, Quoted(text),
                kMaxTokens);
  }
  return count;
}

Trace ParseTrace(std::string_view text, const std::string& name) {
  if (text.find('\0') != std::string_view::npos) {
    throw Error(ErrorCode::kInvalidArgument,
                "{} is UTF-16, compressed or a workbook; save it as plain UTF-8 text", name);
  }
  if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; text.starts_with(kMark)) {
    text.remove_prefix(kMark.size());
  }

  Trace trace;
  LineReader reader;
  for (size_t line = 1; !text.empty() && (reader.knows_format() || line <= kMaxTitleLines);
       ++line) {
    try {
      if (auto request = reader.Read(TakeLine(text))) trace.push_back(std::move(*request));
    } catch (const Error& error) {
      throw Error(error.code(), "{}:{}: {}", name, line, error.what());
    }
  }
  if (!reader.knows_format()) {
    throw Error(ErrorCode::kInvalidArgument,
                "{} is not a trace; give CSV under the header TIMESTAMP,ContextTokens,"
                "GeneratedTokens, or one JSON object a line with timestamp, input_length and "
                "output_length",
                name);
  }
  if (trace.empty()) throw Error(ErrorCode::kInvalidArgument, "{} holds no requests", name);

  std::ranges::stable_sort(trace, {}, &TraceRequest::arrival);
  const Seconds first = trace.front().arrival;
  for (TraceRequest& request : trace) request.arrival -= first;
  return trace;
}

Trace ReadTrace(const std::filesystem::path& file) {
  return ParseTrace(ReadFile(file, kMaxFileBytes), file.string());
}

}  // namespace ridge
