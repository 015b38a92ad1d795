// What a tokenizer.json says, as plain data.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/ids.h"

namespace ridge {

using Vocabulary = absl::flat_hash_map<std::string, TokenId>;

struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool normalized = false;   // Looked for in normalised text, by its normalised spelling.
  bool single_word = false;  // Not read where it touches a word.
  bool lstrip = false;       // Swallows the white space before it.
  bool rstrip = false;       // Swallows the white space after it.
};

struct NfcStep {};
struct PrependStep {
  std::string prefix;
};
struct ReplaceStep {
  std::string from;
  std::string to;
};
using NormalizerStep = std::variant<NfcStep, PrependStep, ReplaceStep>;

struct SplitStep {
  // What becomes of each match.
  enum class Behavior { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext };

  std::string regex;  // In Oniguruma's syntax.
  Behavior behavior = Behavior::kIsolated;
  bool invert = false;  // The text between matches counts as the matches.
};

// Spells spaces as `space`, and starts a piece with one if it has none.
struct SpaceStep {
  enum class Prepend { kNever, kFirst, kAlways };

  std::string space;
  Prepend prepend = Prepend::kNever;
};
using PreTokenizerStep = std::variant<SplitStep, SpaceStep>;

struct Merge {
  TokenId left = 0;
  TokenId right = 0;
  TokenId result = 0;
};

struct BpeSpec {
  Vocabulary vocabulary;
  std::vector<Merge> merges;  // Earlier ones apply first.
  std::optional<TokenId> unknown;
  bool byte_level = false;     // Tokens are spelled with one printable character for each byte.
  bool byte_fallback = false;  // A character that is no token becomes its bytes, such as <0x0A>.
  bool fuse_unknown = false;
  bool ignore_merges = false;  // A word that is a token is not split.
};

struct DecoderSpec {
  bool byte_level = false;
  std::vector<ReplaceStep> replacements;
  bool byte_fallback = false;
  bool strips_leading_space = false;
};

struct TokenizerSpec {
  std::vector<AddedToken> added_tokens;
  std::vector<NormalizerStep> normalizer;
  std::vector<PreTokenizerStep> pre_tokenizer;
  BpeSpec model;
  std::vector<TokenId> prefix;  // The special tokens around every text.
  std::vector<TokenId> suffix;
  DecoderSpec decoder;
  size_t size = 0;  // One more than the highest id.
};

// Throws kUnimplemented for a part that the structs above cannot express. Messages leave naming
// the file to the caller.
TokenizerSpec ParseTokenizerSpec(std::string_view json);

}  // namespace ridge
