// Text that remembers which of its bytes came from a request. A chat template passes the marks on
// to its output, and the tokenizer reads no special token in marked text.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ridge {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string text, bool marked = false) : text_(std::move(text)) {
    if (marked) Mark(0, text_.size());
  }

  std::string_view view() const { return text_; }
  size_t size() const { return text_.size(); }

  // In order; none is empty or touches another.
  std::span<const ByteRange> marks() const { return marks_; }

  bool AnyMarked(size_t begin, size_t end) const;

  void Append(std::string_view text, bool marked = false);
  void Append(const MarkedText& other) { Append(other, 0, other.size()); }
  void Append(const MarkedText& other, size_t begin, size_t end);

  MarkedText Slice(size_t begin, size_t end) const;

  // `from` is not empty. What replaces marked text is marked.
  MarkedText Replace(std::string_view from, std::string_view to) const;

 private:
  void Mark(size_t begin, size_t end);
  std::span<const ByteRange> MarksEndingAfter(size_t offset) const;

  std::string text_;
  std::vector<ByteRange> marks_;
};

}  // namespace ridge
