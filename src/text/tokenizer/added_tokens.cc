#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/unicode.h"

namespace ridge {
namespace {

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordCharacter(CharacterBefore(text, begin).code)) ||
         (end < text.size() && IsWordCharacter(CharacterAt(text, end).code));
}

}  // namespace

void AddedTokenFinder::Add(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(spelling.front()));
  Node node = 0;
  for (const char byte : spelling) {
    const auto fresh = static_cast<Node>(children_.size() + 1);
    node = children_.try_emplace({node, byte}, fresh).first->second;
  }
  tokens_.try_emplace(node, token);
}

std::vector<AddedTokenFinder::Segment> AddedTokenFinder::Split(const MarkedText& text) const {
  const std::string_view bytes = text.view();
  std::vector<Segment> segments;
  size_t done = 0;
  for (size_t at = 0; at < bytes.size();) {
    const auto [token, match_end] =
        first_bytes_[static_cast<uint8_t>(bytes[at])] ? LongestAt(text, at) : Match{};
    if (token == nullptr) {
      ++at;
      continue;
    }
    const size_t match_begin = std::exchange(at, match_end);
    if (token->single_word && TouchesWord(bytes, match_begin, match_end)) continue;

    // A token made of white space is read even inside what the one before it swallowed.
    size_t begin = std::max(match_begin, done);
    size_t end = token->rstrip ? std::max(match_end, done) : match_end;
    while (token->lstrip && begin > done && IsWhiteSpace(CharacterBefore(bytes, begin).code)) {
      begin -= CharacterBefore(bytes, begin).size;
    }
    while (token->rstrip && end < bytes.size() && IsWhiteSpace(CharacterAt(bytes, end).code)) {
      end += CharacterAt(bytes, end).size;
    }
    segments.push_back({.text = {done, begin}, .token = token->id});
    done = end;
  }
  segments.push_back({.text = {done, bytes.size()}});
  return segments;
}

AddedTokenFinder::Match AddedTokenFinder::LongestAt(const MarkedText& text, size_t begin) const {
  Match longest;
  Node node = 0;
  for (size_t end = begin + 1; end <= text.size(); ++end) {
    const auto child = children_.find(std::pair(node, text.view()[end - 1]));
    if (child == children_.end()) break;
    node = child->second;
    const auto found = tokens_.find(node);
    if (found == tokens_.end()) continue;
    // A space that normalising put before the content may come from anywhere.
    const AddedToken& token = found->second;
    const size_t content_begin = end - std::min(token.content.size(), end - begin);
    if (!token.special || !text.AnyMarked(content_begin, end)) longest = {&token, end};
  }
  return longest;
}

}  // namespace ridge
