#include <cmath>
#include <nlohmann/json.hpp>
#include <string>

#include "base/ascii.h"
#include "base/error.h"
#include "base/quote.h"
#include "trace/formats.h"

namespace ridge {
namespace {

using Json = nlohmann::json;

// Null if there is none. Letter case does not matter.
const Json* Find(const Json& object, std::string_view key) {
  for (auto item = object.begin(); item != object.end(); ++item) {
    if (Lowered(item.key()) == key && !item->is_null()) return &*item;
  }
  return nullptr;
}

// A number reads the same in quotes.
std::string TextOf(const Json& value) {
  if (value.is_structured()) return value.type_name();
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string Require(const Json& object, std::string_view key) {
  const Json* value = Find(object, key);
  if (value == nullptr) {
    throw Error(ErrorCode::kInvalidArgument,
                "{} is missing; a request needs timestamp, input_length and output_length", key);
  }
  return TextOf(*value);
}

Seconds ArrivalOf(const Json& object) {
  const std::string text = Require(object, "timestamp");
  const std::optional<double> milliseconds = ToNumber<double>(text);
  if (!milliseconds || !std::isfinite(*milliseconds) || *milliseconds < 0) {
    throw Error(ErrorCode::kInvalidArgument,
                "timestamp is {}; write a number of milliseconds, 0 or more", Quoted(text));
  }
  return Milliseconds(*milliseconds);
}

std::vector<uint64_t> BlocksOf(const Json& ids, int input_tokens) {
  if (!ids.is_array()) {
    throw Error(ErrorCode::kInvalidArgument, "hash_ids is {}; write a list, such as [0, 1]",
                Quoted(TextOf(ids)));
  }
  std::vector<uint64_t> blocks;
  for (const Json& id : ids) {
    const std::string text = TextOf(id);
    std::optional<uint64_t> block = ToWholeNumber<uint64_t>(text);
    if (!block) block = ToWholeNumber<int64_t>(text);  // Hashes may be signed.
    if (!block) {
      throw Error(ErrorCode::kInvalidArgument, "hash_ids holds {}; write whole numbers",
                  Quoted(text));
    }
    blocks.push_back(*block);
  }
  // Any other count means another block size, which would replay with the wrong sharing.
  const int count = static_cast<int>(blocks.size());
  const int needed = CeilDiv(input_tokens, kTraceBlockTokens);
  if (count != 0 && count != needed && count != input_tokens / kTraceBlockTokens) {
    throw Error(ErrorCode::kInvalidArgument,
                "hash_ids has {} ids, but an input_length of {} needs {}: one for each {} tokens",
                count, input_tokens, needed, kTraceBlockTokens);
  }
  return blocks;
}

}  // namespace

TraceRequest ParseMooncakeLine(std::string_view line) {
  const Json object = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) {
    throw Error(ErrorCode::kInvalidArgument,
                "{} is not a JSON object; write one whole object a line", Quoted(line));
  }
  const auto count = [&](std::string_view key) {
    return ParseTokenCount(key, Require(object, key));
  };
  TraceRequest request{.arrival = ArrivalOf(object),
                       .input_tokens = count("input_length"),
                       .output_tokens = count("output_length")};
  if (const Json* ids = Find(object, "hash_ids")) {
    request.blocks = BlocksOf(*ids, request.input_tokens);
  }
  return request;
}

}  // namespace ridge
