#include <algorithm>
#include <string>
#include <vector>

#include "base/ascii.h"
#include "base/error.h"
#include "trace/formats.h"

namespace ridge {
namespace {

constexpr std::array<std::string_view, 3> kNames = {"TIMESTAMP", "ContextTokens",
                                                    "GeneratedTokens"};

// Without the spaces and quotes around them.
std::vector<std::string_view> Cells(std::string_view line, char delimiter) {
  std::vector<std::string_view> cells;
  bool quoted = false;
  size_t start = 0;
  for (size_t i = 0; i <= line.size(); ++i) {
    if (i == line.size() || (line[i] == delimiter && !quoted)) {
      cells.push_back(Trimmed(line.substr(start, i - start), " \t\""));
      start = i + 1;
    } else if (line[i] == '"') {
      quoted = !quoted;
    }
  }
  return cells;
}

// "Context Tokens" and "context_tokens" both name ContextTokens.
std::string Folded(std::string_view name) {
  std::string folded = Lowered(name);
  std::erase_if(folded, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return folded;
}

}  // namespace

std::optional<AzureColumns> AzureColumns::FromHeader(std::string_view line) {
  for (const char delimiter : {',', ';', '\t', '|'}) {
    std::vector<std::string> cells;
    for (const std::string_view cell : Cells(line, delimiter)) cells.push_back(Folded(cell));
    const auto count = [&](std::string_view name) {
      return std::ranges::count(cells, Folded(name));
    };
    if (std::ranges::count_if(kNames, count) < 2) continue;

    AzureColumns columns;
    columns.delimiter_ = delimiter;
    columns.count_ = cells.size();
    for (size_t i = 0; i < kNames.size(); ++i) {
      if (count(kNames[i]) != 1) {
        throw Error(ErrorCode::kInvalidArgument, "the header has {} columns named {}; it needs one",
                    count(kNames[i]), kNames[i]);
      }
      columns.indices_[i] = std::ranges::find(cells, Folded(kNames[i])) - cells.begin();
    }
    return columns;
  }
  return std::nullopt;
}

std::optional<TraceRequest> AzureColumns::ParseRow(std::string_view line) const {
  std::vector<std::string_view> cells = Cells(line, delimiter_);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  if (cells.empty()) return std::nullopt;
  if (cells.size() > count_) {
    throw Error(ErrorCode::kInvalidArgument,
                "the row has {} cells and the header {}; look for a stray '{}'", cells.size(),
                count_, delimiter_);
  }
  const auto cell = [&](size_t i) { return indices_[i] < cells.size() ? cells[indices_[i]] : ""; };
  return TraceRequest{.arrival = ParseTimestamp(cell(0)),
                      .input_tokens = ParseTokenCount(kNames[1], cell(1)),
                      .output_tokens = ParseTokenCount(kNames[2], cell(2))};
}

}  // namespace ridge
