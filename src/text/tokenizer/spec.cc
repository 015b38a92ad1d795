#include "text/tokenizer/spec.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace ridge {
namespace {

using Json = nlohmann::json;

constexpr int kMaxNesting = 16;
constexpr TokenId kMaxTokenId = (1 << 22) - 1;
constexpr size_t kMaxMergeBytes = 16 * kKiB;

// GPT-2's pattern, which the ByteLevel pre-tokenizer implies.
constexpr const char* kByteLevelRegex =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

[[noreturn]] void Refuse(std::string_view part, std::string_view name) {
  throw Error(ErrorCode::kUnimplemented,
              "the {} '{}' is not supported; use a model with byte-level or SentencePiece-style "
              "BPE, such as Llama, Qwen, Mistral or Gemma",
              part, name);
}

const std::string& Text(const Json& node) { return node.get_ref<const std::string&>(); }
const std::string& Type(const Json& node) { return Text(node.at("type")); }

// A field that is null counts as absent.
const Json* Field(const Json& node, const char* key) {
  const auto found = node.find(key);
  return found == node.end() || found->is_null() ? nullptr : &*found;
}

// A stage's steps in order, with each Sequence, whose list is under `key`, opened.
std::vector<const Json*> Steps(const Json* node, const char* key, int depth = 0) {
  if (node == nullptr) return {};
  if (Type(*node) != "Sequence") return {node};
  if (depth == kMaxNesting) Refuse("depth of nesting in", key);
  std::vector<const Json*> steps;
  for (const Json& child : node->at(key)) {
    for (const Json* step : Steps(&child, key, depth + 1)) steps.push_back(step);
  }
  return steps;
}

TokenId ReadId(const Json& node) {
  const auto id = node.get<double>();
  if (!node.is_number_unsigned() || id > kMaxTokenId) {
    throw Error(ErrorCode::kInvalidArgument, "the token id {} is not a whole number from 0 to {}",
                id, kMaxTokenId);
  }
  return static_cast<TokenId>(id);
}

TokenId IdOf(const Vocabulary& vocabulary, const std::string& spelling) {
  const auto found = vocabulary.find(spelling);
  if (found == vocabulary.end()) {
    throw Error(ErrorCode::kInvalidArgument, "the model names '{}', which its vocab lacks",
                spelling);
  }
  return found->second;
}

// A merge is either ["left", "right"] or "left right". Where tokens hold spaces of their own, the
// one that divides is the first with a token on each side.
Merge ReadMerge(const Json& node, const Vocabulary& vocabulary) {
  const auto merge = [&](const std::string& left, const std::string& right) {
    return Merge{IdOf(vocabulary, left), IdOf(vocabulary, right), IdOf(vocabulary, left + right)};
  };
  if (node.is_array()) return merge(Text(node.at(0)), Text(node.at(1)));
  const std::string& text = Text(node);
  for (size_t at = text.find(' '); at < kMaxMergeBytes; at = text.find(' ', at + 1)) {
    const std::string left = text.substr(0, at);
    if (!vocabulary.contains(left)) continue;
    const std::string right = text.substr(at + 1);
    if (vocabulary.contains(right)) return merge(left, right);
  }
  throw Error(ErrorCode::kInvalidArgument, "the merge '{:.80}' is not two tokens of the vocab",
              text);
}

void ReadModel(const Json& node, TokenizerSpec& spec) {
  // Early files leave the type out.
  const std::string type = node.value("type", node.contains("merges") ? "BPE" : "untyped");
  if (type != "BPE") Refuse("model", type);
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json* value = Field(node, option);
    if (value != nullptr && *value != "" && *value != 0) Refuse("BPE option", option);
  }
  BpeSpec& model = spec.model;
  const auto& vocab = node.at("vocab").get_ref<const Json::object_t&>();
  model.vocabulary.reserve(vocab.size());
  for (const auto& [spelling, id] : vocab) {
    if (spelling.empty()) continue;
    const TokenId token = model.vocabulary[spelling] = ReadId(id);
    spec.size = std::max<size_t>(spec.size, token + 1);
  }
  for (const Json& merge : node.at("merges")) {
    model.merges.push_back(ReadMerge(merge, model.vocabulary));
  }
  if (const Json* unknown = Field(node, "unk_token")) {
    model.unknown = IdOf(model.vocabulary, Text(*unknown));
  }
  model.byte_fallback = node.value("byte_fallback", false);
  model.fuse_unknown = node.value("fuse_unk", false);
  model.ignore_merges = node.value("ignore_merges", false);
}

AddedToken ReadAddedToken(const Json& node) {
  return {.content = Text(node.at("content")),
          .id = ReadId(node.at("id")),
          .special = node.at("special"),
          .normalized = node.at("normalized"),
          .single_word = node.at("single_word"),
          .lstrip = node.at("lstrip"),
          .rstrip = node.at("rstrip")};
}

ReplaceStep ReadReplace(const Json& node) {
  const Json* from = Field(node.at("pattern"), "String");
  if (from == nullptr) Refuse("Replace pattern", Text(node.at("pattern").at("Regex")));
  if (Text(*from).empty()) Refuse("Replace pattern", "");
  return {.from = Text(*from), .to = Text(node.at("content"))};
}

NormalizerStep ReadNormalizer(const Json& node) {
  if (Type(node) == "NFC") return NfcStep{};
  if (Type(node) == "Prepend") return PrependStep{Text(node.at("prepend"))};
  if (Type(node) == "Replace") return ReadReplace(node);
  Refuse("normalizer", Type(node));
}

std::string LiteralRegex(std::string_view text) {
  std::string regex;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte))) regex += '\\';
    regex += byte;
  }
  return regex;
}

SplitStep::Behavior ReadBehavior(const std::string& name) {
  if (name == "Isolated") return SplitStep::Behavior::kIsolated;
  if (name == "Removed") return SplitStep::Behavior::kRemoved;
  if (name == "MergedWithPrevious") return SplitStep::Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitStep::Behavior::kMergedWithNext;
  Refuse("Split behavior", name);
}

SpaceStep::Prepend ReadPrependScheme(const Json& node) {
  const std::string name =
      node.value("prepend_scheme", node.value("add_prefix_space", true) ? "always" : "never");
  if (name == "never") return SpaceStep::Prepend::kNever;
  if (name == "first") return SpaceStep::Prepend::kFirst;
  if (name == "always") return SpaceStep::Prepend::kAlways;
  Refuse("prepend_scheme", name);
}

void ReadPreTokenizer(const Json& node, TokenizerSpec& spec) {
  const std::string& type = Type(node);
  std::vector<PreTokenizerStep>& steps = spec.pre_tokenizer;
  if (spec.model.byte_level) Refuse("pre_tokenizer", type + " after ByteLevel");
  if (type == "Split") {
    const Json& pattern = node.at("pattern");
    const Json* literal = Field(pattern, "String");
    steps.push_back(
        SplitStep{.regex = literal ? LiteralRegex(Text(*literal)) : Text(pattern.at("Regex")),
                  .behavior = ReadBehavior(Text(node.at("behavior"))),
                  .invert = node.value("invert", false)});
  } else if (type == "Digits") {
    steps.push_back(SplitStep{node.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"});
  } else if (type == "ByteLevel") {
    if (node.at("add_prefix_space")) steps.push_back(SpaceStep{" ", SpaceStep::Prepend::kAlways});
    if (node.value("use_regex", true)) steps.push_back(SplitStep{kByteLevelRegex});
    spec.model.byte_level = true;
  } else if (type == "Metaspace") {
    const std::string& space = Text(node.at("replacement"));
    const SpaceStep::Prepend prepend = ReadPrependScheme(node);
    if (prepend == SpaceStep::Prepend::kFirst && !steps.empty()) {
      Refuse("pre_tokenizer", "Metaspace after another");
    }
    steps.push_back(SpaceStep{space, prepend});
    if (node.value("split", true)) {
      steps.push_back(SplitStep{LiteralRegex(space), SplitStep::Behavior::kMergedWithNext});
    }
  } else {
    Refuse("pre_tokenizer", type);
  }
}

void ReadPostProcessor(const Json& node, TokenizerSpec& spec) {
  if (Type(node) == "ByteLevel") return;  // It adjusts only offsets.
  if (Type(node) != "TemplateProcessing") Refuse("post_processor", Type(node));
  if (!spec.prefix.empty() || !spec.suffix.empty()) {
    Refuse("post_processor", "TemplateProcessing twice");
  }
  bool after_text = false;
  for (const Json& part : node.at("single")) {
    if (part.contains("Sequence")) {
      if (std::exchange(after_text, true)) Refuse("template part", "Sequence twice");
      continue;
    }
    const std::string& name = Text(part.at("SpecialToken").at("id"));
    for (const Json& id : node.at("special_tokens").at(name).at("ids")) {
      (after_text ? spec.suffix : spec.prefix).push_back(ReadId(id));
    }
  }
}

// Only steps that a stream can follow: those on single tokens, then Fuse, then a Strip.
DecoderSpec ReadDecoder(const std::vector<const Json*>& steps) {
  if (steps.empty()) Refuse("decoder", "null");
  if (steps.size() == 1 && Type(*steps[0]) == "ByteLevel") return {.byte_level = true};
  DecoderSpec decoder;
  bool fused = false;
  for (const Json* step : steps) {
    const std::string& type = Type(*step);
    if (type == "Replace" && !fused && !decoder.byte_fallback) {
      decoder.replacements.push_back(ReadReplace(*step));
    } else if (type == "ByteFallback" && !fused) {
      decoder.byte_fallback = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused && step == steps.back() && step->at("content") == " " &&
               step->at("start") == 1 && step->at("stop") == 0) {
      decoder.strips_leading_space = true;
    } else {
      Refuse("decoder", type);
    }
  }
  return decoder;
}

// `truncation` and `padding` are left unread, as in transformers: they belong to a call.
TokenizerSpec ReadSpec(const Json& root) {
  TokenizerSpec spec;
  ReadModel(root.at("model"), spec);
  if (const Json* tokens = Field(root, "added_tokens")) {
    for (const Json& node : *tokens) {
      const AddedToken& token = spec.added_tokens.emplace_back(ReadAddedToken(node));
      spec.size = std::max<size_t>(spec.size, token.id + 1);
    }
  }
  for (const Json* step : Steps(Field(root, "normalizer"), "normalizers")) {
    spec.normalizer.push_back(ReadNormalizer(*step));
  }
  for (const Json* step : Steps(Field(root, "pre_tokenizer"), "pretokenizers")) {
    ReadPreTokenizer(*step, spec);
  }
  for (const Json* step : Steps(Field(root, "post_processor"), "processors")) {
    ReadPostProcessor(*step, spec);
  }
  spec.decoder = ReadDecoder(Steps(Field(root, "decoder"), "decoders"));
  return spec;
}

}  // namespace

TokenizerSpec ParseTokenizerSpec(std::string_view json) {
  try {
    return ReadSpec(Json::parse(json));
  } catch (const Json::exception& error) {
    throw Error(ErrorCode::kInvalidArgument, "it is malformed ({:.300}); download it again",
                error.what());
  }
}

}  // namespace ridge
