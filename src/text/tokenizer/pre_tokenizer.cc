#include "text/tokenizer/pre_tokenizer.h"

#include <string>

namespace ridge {
namespace {

std::string RespellSpaces(const SpaceStep& step, std::string_view text, bool at_start) {
  const bool wants_space = step.prepend == SpaceStep::Prepend::kAlways ||
                           (step.prepend == SpaceStep::Prepend::kFirst && at_start);
  const bool has_space = text.starts_with(' ') || text.starts_with(step.space);
  std::string result = wants_space && !has_space ? step.space : "";
  for (const char byte : text) {
    if (byte == ' ') {
      result += step.space;
    } else {
      result += byte;
    }
  }
  return result;
}

}  // namespace

PreTokenizer::PreTokenizer(std::span<const PreTokenizerStep> steps) {
  for (const PreTokenizerStep& step : steps) {
    if (const auto* split = std::get_if<SplitStep>(&step)) {
      steps_.emplace_back(Splitter{Regex(split->regex), split->behavior, split->invert});
    } else {
      steps_.emplace_back(std::get<SpaceStep>(step));
    }
  }
}

void PreTokenizer::RunFrom(size_t step, std::string_view text, bool at_start, Sink sink) const {
  if (text.empty()) return;
  if (step == steps_.size()) return sink(text);
  const auto next = [&](std::string_view piece) { RunFrom(step + 1, piece, false, sink); };
  if (const auto* splitter = std::get_if<Splitter>(&steps_[step])) {
    splitter->Split(text, next);
  } else {
    next(RespellSpaces(std::get<SpaceStep>(steps_[step]), text, at_start));
  }
}

void PreTokenizer::Splitter::Split(std::string_view text, Sink sink) const {
  using enum SplitStep::Behavior;
  size_t word_begin = 0;
  size_t done = 0;
  bool after_match = false;
  // Takes the next stretch of `text`, which is a match or lies between two.
  const auto take = [&](size_t end, bool is_match) {
    if (end == done) return;
    const bool joins = (behavior == kMergedWithPrevious && is_match && !after_match) ||
                       (behavior == kMergedWithNext && !is_match && after_match);
    if (!joins) {
      sink(text.substr(word_begin, done - word_begin));
      word_begin = behavior == kRemoved && is_match ? end : done;
    }
    done = end;
    after_match = is_match;
  };
  while (done < text.size()) {
    const ByteRange match = regex.Find(text, done).value_or(ByteRange{text.size(), text.size()});
    take(match.begin, invert);
    take(match.end, !invert);
  }
  sink(text.substr(word_begin));
}

}  // namespace ridge
