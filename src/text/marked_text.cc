#include "text/marked_text.h"

#include <algorithm>

#include "text/unicode.h"

namespace ridge {

bool MarkedText::AnyMarked(size_t begin, size_t end) const {
  const auto later = MarksEndingAfter(begin);
  return !later.empty() && later.front().begin < end;
}

void MarkedText::Append(std::string_view text, bool marked) {
  if (marked) Mark(size(), size() + text.size());
  text_ += text;
}

void MarkedText::Append(const MarkedText& other, size_t begin, size_t end) {
  for (const ByteRange& mark : other.MarksEndingAfter(begin)) {
    if (mark.begin >= end) break;
    Mark(size() + std::max(mark.begin, begin) - begin, size() + std::min(mark.end, end) - begin);
  }
  text_.append(other.text_, begin, end - begin);
}

MarkedText MarkedText::Slice(size_t begin, size_t end) const {
  MarkedText slice;
  slice.Append(*this, begin, end);
  return slice;
}

MarkedText MarkedText::Replace(std::string_view from, std::string_view to) const {
  MarkedText result;
  size_t done = 0;
  for (size_t at; (at = FindBytes(text_, from, done)) != text_.npos;) {
    result.Append(*this, done, at);
    done = at + from.size();
    result.Append(to, AnyMarked(at, done));
  }
  result.Append(*this, done, size());
  return result;
}

void MarkedText::Mark(size_t begin, size_t end) {
  if (begin == end) return;
  if (!marks_.empty() && marks_.back().end == begin) {
    marks_.back().end = end;
  } else {
    marks_.push_back({begin, end});
  }
}

std::span<const ByteRange> MarkedText::MarksEndingAfter(size_t offset) const {
  return {std::ranges::upper_bound(marks_, offset, {}, &ByteRange::end), marks_.end()};
}

}  // namespace ridge
