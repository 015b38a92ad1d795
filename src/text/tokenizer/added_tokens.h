// Finds the tokens that are read whole, before BPE sees the text. Any thread may call Split.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "text/marked_text.h"
#include "text/tokenizer/spec.h"

namespace ridge {

class AddedTokenFinder {
 public:
  // Ordinary text, which may be empty, and the token after it unless the text ends there.
  struct Segment {
    ByteRange text;
    std::optional<TokenId> token;
  };

  // `spelling` is the token's content as it appears in the text to be searched.
  void Add(std::string_view spelling, const AddedToken& token);

  // Reads the leftmost token and then the longest, but no special token that is partly marked.
  std::vector<Segment> Split(const MarkedText& text) const;

 private:
  using Node = uint32_t;

  struct Match {
    const AddedToken* token = nullptr;
    size_t end = 0;
  };

  Match LongestAt(const MarkedText& text, size_t begin) const;

  // A trie, rooted at node 0.
  std::bitset<256> first_bytes_;
  absl::flat_hash_map<std::pair<Node, char>, Node> children_;
  absl::flat_hash_map<Node, AddedToken> tokens_;
};

}  // namespace ridge
