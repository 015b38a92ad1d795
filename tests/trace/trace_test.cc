#include "trace/trace.h"

#include <random>
#include <string>
#include <utility>

#include "base/error.h"
#include "support/catch.h"

namespace ridge {
namespace {

const std::string kHeader = "TIMESTAMP,ContextTokens,GeneratedTokens\n";
const std::string kAzure = kHeader + "2024-02-28 23:59:59.5,700,40\n2024-03-01 00:00:01.25,20,3\n";
const std::string kMooncake =
    R"({"timestamp": 1000, "input_length": 700, "output_length": 40, "hash_ids": [0, 7]})"
    "\n"
    R"({"timestamp": 3500, "input_length": 20, "output_length": 3, "hash_ids": [9]})"
    "\n";

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != std::string::npos);
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

TEST_CASE("An Azure trace reads the same however it was saved") {
  // The two times lie either side of a leap day.
  const Trace expected = {{Seconds(0), 700, 40}, {Seconds(86400 + 1.75), 20, 3}};
  for (const std::string& text : {
           kAzure,
           "\xEF\xBB\xBF" + Replaced(kAzure, "\n", "\r\n"),
           Replaced(kAzure, "\n", "\r"),
           Replaced(Replaced(kAzure, ",", ";"), ".", ","),
           Replaced(kAzure, ",", "\t"),
           Replaced(kAzure, ",", " , "),
           Replaced(kAzure, "\n", "\n\n,,\n"),
           Replaced(kAzure, "700", "\"700.0\""),
           Replaced(kAzure, kHeader,
                    "Requests, by day\n\ntimestamp,context_tokens,Generated Tokens\n"),
           Replaced(kAzure, "2024-02-28 23:59:59.5", "2024-02-29T01:29:59.5+01:30"),
           Replaced(kAzure, "2024-02-28 23:59:59.5", "2024-02-28T23:59:59.5000000Z"),
           Replaced(kAzure, "2024-03-01", "01.03.2024"),
           Replaced(kAzure, "2024-03-01", "2024/3/1"),
           Replaced(kAzure, "2024-03-01", "1 March 2024"),
           std::string("GeneratedTokens,Note,ContextTokens,TIMESTAMP\n"
                       "3,\"late, and short\",20,2024-03-01 00:00:01.25\n"
                       "40,,700,2024-02-28 23:59:59.5"),
       }) {
    CAPTURE(text);
    CHECK(ParseTrace(text, "t") == expected);
  }
}

TEST_CASE("A Mooncake trace reads the same however it was saved") {
  const Trace expected = {{Seconds(0), 700, 40, {0, 7}}, {Seconds(2.5), 20, 3, {9}}};
  for (const std::string& text : {
           kMooncake,
           "\xEF\xBB\xBF" + Replaced(kMooncake, "\n", "\r\n\r\n"),
           "A title\n" + kMooncake,
           Replaced(kMooncake, "input_length", "Input_Length"),
           Replaced(kMooncake, "700", "\"700\""),
           Replaced(kMooncake, "[0, 7]", "[0.0, 7.0], \"user\": {}"),
       }) {
    CAPTURE(text);
    CHECK(ParseTrace(text, "t") == expected);
  }
  CHECK(ParseTrace(Replaced(kMooncake, ", \"hash_ids\": [9]", ""), "t")[1].blocks.empty());
}

TEST_CASE("A malformed trace is reported by line and cause") {
  const std::pair<std::string, const char*> cases[] = {
      {Replaced(kAzure, ",20,", ",0,"), "t:3: ContextTokens is \"0\""},
      {Replaced(Replaced(kAzure, ",20,", ",1.000,"), "\n", "\r\n"), "t:3: ContextTokens is"},
      {Replaced(kAzure, ",20,", ",1,020,"), "t:3: the row has 4 cells and the header 3"},
      {Replaced(kAzure, ",20,3", ",20"), "t:3: GeneratedTokens is \"\""},
      {Replaced(kAzure, "2024-03-01", "01/03/2024"), "t:3: TIMESTAMP is \"01/03/2024"},
      {Replaced(kAzure, "2024-03-01", "01/03/24"), "t:3: TIMESTAMP is"},
      {Replaced(kAzure, "2024-03-01", "2024-02-30"), "t:3: TIMESTAMP is"},
      {Replaced(kAzure, "01.25", "01 PM"), "t:3: TIMESTAMP is"},
      {Replaced(kAzure, "GeneratedTokens", "Out"), "t:1: the header has 0 columns named Generated"},
      {Replaced(kMooncake, "3500", "-1"), "t:2: timestamp is \"-1\""},
      {Replaced(kMooncake, "output_length", "out"), "t:1: output_length is missing"},
      {Replaced(kMooncake, "[9]}", "[9"), "is not a JSON object"},
      {Replaced(kMooncake, "[9]", "[9, 10]"), "t:2: hash_ids has 2 ids"},
      {Replaced(kMooncake, "[9]", std::string(100'000, '[') + std::string(100'000, ']')),
       "t:2: hash_ids holds \"array\""},
      {kHeader + std::string(2 * kMiB, ','), "t:2: the line is over 1.0 MiB"},
      {kHeader, "t holds no requests"},
      {"", "t is not a trace"},
      {std::string("\xFF\xFET\0I\0", 6), "t is UTF-16"},
  };
  for (const auto& [text, message] : cases) {
    CHECK_THROWS_WITH(ParseTrace(text, "t"), HasText(message));
  }
}

TEST_CASE("A damaged trace is read in order or refused") {
  std::mt19937 random(1);
  const std::string bytes = "0123456789,;:.-+eTZ\"{}[] \n";
  for (int round = 0; round < 4000; ++round) {
    std::string text = round % 2 == 0 ? kAzure : kMooncake;
    for (int i = 0; i < 2; ++i) text[random() % text.size()] = bytes[random() % bytes.size()];
    try {
      const Trace trace = ParseTrace(text, "t");
      REQUIRE((trace.front().arrival == Seconds(0) && trace.back().arrival >= Seconds(0)));
    } catch (const Error& error) {
      REQUIRE(error.code() == ErrorCode::kInvalidArgument);
    }
  }
}

}  // namespace
}  // namespace ridge
