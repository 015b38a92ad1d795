#include <string>
#include <vector>

#include "base/error.h"
#include "support/catch.h"
#include "support/temp_folder.h"
#include "text/codec.h"
#include "text/reply_decoder.h"

namespace ridge {
namespace {

enum : TokenId { kEnd, kA, kB, kSpace, kSpaceA, kAb, kNewline, kLead, kTrail, kSize };

// In the SentencePiece style. kLead and kTrail are the two bytes of "é".
constexpr std::string_view kTokenizerJson = R"({
  "added_tokens": [{"id": 0, "content": "ba", "special": true, "normalized": false,
                    "single_word": false, "lstrip": false, "rstrip": false}],
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": ["b a", "▁ a", ["a", "b"]],
    "vocab": {"ba": 0, "a": 1, "b": 2, "▁": 3, "▁a": 4, "ab": 5,
              "<0x0A>": 6, "<0xC3>": 7, "<0xA9>": 8}}})";

using Chunks = std::vector<std::string>;
using Tokens = std::vector<TokenId>;

struct Checkpoint : TempFolder {
  Checkpoint() { Write("tokenizer.json", kTokenizerJson); }

  TextCodec Load() const { return TextCodec(path()); }

  TextCodec LoadWith(std::string_view from, std::string_view to) const {
    std::string json(kTokenizerJson);
    Write("tokenizer.json", json.replace(json.find(from), from.size(), to));
    return Load();
  }

  // What each token releases, and then what Finish does.
  Chunks Stream(const Tokens& tokens, Chunks stops = {}, bool continues_text = false) const {
    const TextCodec codec = Load();
    ReplyDecoder decoder(codec.tokenizer(), std::move(stops), continues_text);
    Chunks chunks;
    for (const TokenId token : tokens) chunks.push_back(decoder.Push(token));
    chunks.push_back(decoder.Finish() + (decoder.stopped() ? "[stopped]" : ""));
    return chunks;
  }
};

TEST_CASE_METHOD(Checkpoint, "A reply loses its first space unless it continues a text") {
  CHECK(Stream({kEnd, kSpaceA, kSpaceA}) == Chunks{"", "a", " a", ""});
  CHECK(Stream({kSpaceA}, {}, /*continues_text=*/true) == Chunks{" a", ""});
}

TEST_CASE_METHOD(Checkpoint, "Special and unknown tokens decode to nothing") {
  CHECK(Stream({kEnd, kSize, -1, kA}) == Chunks{"", "", "", "a", ""});
}

TEST_CASE_METHOD(Checkpoint, "Bytes are sent as whole characters, or replaced") {
  CHECK(Stream({kLead, kTrail, kA}) == Chunks{"", "", "éa", ""});
  CHECK(Stream({kA, kLead}) == Chunks{"a", "", "\uFFFD"});
  CHECK(Stream({kTrail, kA}) == Chunks{"\uFFFD", "a", ""});
}

TEST_CASE_METHOD(Checkpoint, "The start of a stop string is held back until it is decided") {
  CHECK(Stream({kB, kA, kA, kA, kSpace}, {"aab"}) == Chunks{"b", "", "", "a", "aa ", ""});
  CHECK(Stream({kB, kA}, {"aab"}) == Chunks{"b", "", "a"});
  CHECK(Stream({kA, kA, kAb, kB}, {"aab"}) == Chunks{"", "", "a", "", "[stopped]"});
}

TEST_CASE_METHOD(Checkpoint, "The first stop string to be completed wins") {
  CHECK(Stream({kB, kAb}, {"bab", "a"}) == Chunks{"", "b", "[stopped]"});
  CHECK(Stream({kA, kAb}, {"b", "ab"}) == Chunks{"", "a", "[stopped]"});
}

TEST_CASE_METHOD(Checkpoint, "A fallback byte stops a reply at once") {
  CHECK(Stream({kLead, kTrail, kNewline}, {"\n"}) == Chunks{"", "", "é", "[stopped]"});
}

TEST_CASE_METHOD(Checkpoint, "A stop string of a megabyte slides along a reply") {
  constexpr size_t kLength = 1 << 20;
  const TextCodec codec = Load();
  ReplyDecoder decoder(codec.tokenizer(), {std::string(kLength, 'a') + "b"}, false);
  size_t sent = 0;
  for (size_t i = 0; i < 3 * kLength; ++i) sent += decoder.Push(kA).size();
  CHECK(sent == 2 * kLength);
  CHECK(decoder.Push(kB).empty());
  CHECK(decoder.stopped());
}

TEST_CASE_METHOD(Checkpoint, "Unusable stop strings are refused") {
  CHECK_THROWS_WITH(Stream({}, {""}), HasText("stop holds an empty string"));
  CHECK_THROWS_WITH(Stream({}, {"\xC3"}), HasText("not valid UTF-8"));
}

TEST_CASE_METHOD(Checkpoint, "Invalid UTF-8 is refused with its place") {
  const TextCodec codec = Load();
  for (const char* text : {"a\xFF", "a\xC3", "a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80"}) {
    CHECK_THROWS_WITH(codec.EncodeText(text), HasText("at offset 1"));
  }
  const std::vector<ChatMessage> messages = {{"user", "a"}, {"user", "\x80"}};
  CHECK_THROWS_WITH(codec.EncodeChat(messages), HasText("messages[1].content"));
}

TEST_CASE_METHOD(Checkpoint, "Merges never build a special token out of a message") {
  Write("chat_template.jinja", "{{ messages[0].content }}ba");
  const std::vector<ChatMessage> messages = {{"user", "ba"}};
  CHECK(Load().EncodeChat(messages) == Tokens{kSpace, kB, kA, kEnd});
}

TEST_CASE_METHOD(Checkpoint, "Raw text is served without a usable template") {
  const std::vector<ChatMessage> messages = {{"user", "a"}};
  CHECK_THROWS_WITH(Load().EncodeChat(messages), HasText("no chat template; send raw text"));
  Write("chat_template.jinja", "\n{% include 'x' %}");
  CHECK_THROWS_WITH(Load().EncodeChat(messages),
                    HasText("chat_template.jinja: line 2") && HasText("send raw text"));
  CHECK(Load().EncodeText("aab") == Tokens{kSpaceA, kAb});
}

TEST_CASE_METHOD(Checkpoint, "A template's own refusal reaches the user") {
  Write("chat_template.jinja", "{{ raise_exception('Roles must alternate') }}");
  const std::vector<ChatMessage> messages = {{"user", "a"}};
  CHECK_THROWS_WITH(Load().EncodeChat(messages), HasText("Roles must alternate"));
  CHECK_THROWS_WITH(Load().EncodeChat({}), HasText("messages is empty"));
  Write("chat_template.jinja", "");
  CHECK_THROWS_WITH(Load().EncodeChat(messages), HasText("empty prompt"));
}

TEST_CASE_METHOD(Checkpoint, "Other kinds of tokenizer are refused by name") {
  CHECK_THROWS_WITH(LoadWith("BPE", "Unigram"), HasText("tokenizer.json: the model 'Unigram'"));
  CHECK_THROWS_WITH(LoadWith("Metaspace", "Whitespace"), HasText("pre_tokenizer 'Whitespace'"));
  CHECK_THROWS_WITH(LoadWith("Fuse", "CTC"), HasText("decoder 'CTC'"));
  CHECK_THROWS_WITH(LoadWith("{", R"({"normalizer": {"type": "NFKD"},)"), HasText("'NFKD'"));
  CHECK_THROWS_WITH(LoadWith(R"("BPE")", R"("BPE", "dropout": 0.1)"), HasText("'dropout'"));
  CHECK_THROWS_WITH(
      LoadWith(R"("Metaspace")", R"("Split", "behavior": "Isolated", "pattern": {"Regex": "\\w"})"),
      HasText("'\\w' in the pattern"));
}

TEST_CASE_METHOD(Checkpoint, "Damaged files are named") {
  CHECK_THROWS_WITH(LoadWith("}}}", ""), HasText("tokenizer.json: it is malformed"));
  CHECK_THROWS_WITH(LoadWith("▁ a", "▁ c"), HasText("merge '▁ c'"));
  CHECK_THROWS_WITH(LoadWith(": 8", ": -8"), HasText("token id -8"));
  Write("tokenizer_config.json", "[]");
  CHECK_THROWS_WITH(LoadWith("", ""), HasText("tokenizer_config.json: expected a JSON object"));
  CHECK_THROWS_WITH(TextCodec(path() / "absent"), HasText("absent/tokenizer.json"));
}

}  // namespace
}  // namespace ridge
