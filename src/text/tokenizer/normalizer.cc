#include "text/tokenizer/normalizer.h"

#include <string>
#include <variant>

#include "text/unicode.h"

namespace ridge {
namespace {

// Marked and unmarked stretches are composed apart, each with the accents that follow it.
MarkedText Apply(const NfcStep&, const MarkedText& text) {
  MarkedText result;
  size_t done = 0;
  const auto compose_until = [&](size_t end, bool marked) {
    if (end <= done) return;
    while (end < text.size()) {
      const Character next = CharacterAt(text.view(), end);
      if (!JoinsPrevious(next.code)) break;
      end += next.size;
    }
    result.Append(ToNfc(text.view().substr(done, end - done)), marked);
    done = end;
  };
  for (const ByteRange& mark : text.marks()) {
    compose_until(mark.begin, /*marked=*/false);
    compose_until(mark.end, /*marked=*/true);
  }
  compose_until(text.size(), /*marked=*/false);
  return result;
}

MarkedText Apply(const PrependStep& step, const MarkedText& text) {
  MarkedText result(text.size() == 0 ? "" : step.prefix);
  result.Append(text);
  return result;
}

MarkedText Apply(const ReplaceStep& step, const MarkedText& text) {
  return text.Replace(step.from, step.to);
}

}  // namespace

MarkedText Normalize(std::span<const NormalizerStep> steps, MarkedText text) {
  for (const NormalizerStep& step : steps) {
    text = std::visit([&](const auto& kind) { return Apply(kind, text); }, step);
  }
  return text;
}

}  // namespace ridge
