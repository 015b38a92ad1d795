// Cuts normalised text into the words that BPE encodes one by one. Any thread may call it.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/regex.h"
#include "text/tokenizer/spec.h"

namespace ridge {

class PreTokenizer {
 public:
  using Sink = absl::FunctionRef<void(std::string_view)>;

  explicit PreTokenizer(std::span<const PreTokenizerStep> steps);

  // Hands `sink` each word in order; none is empty. `at_start`: nothing comes before `text`.
  void ForEachWord(std::string_view text, bool at_start, Sink sink) const {
    RunFrom(0, text, at_start, sink);
  }

 private:
  struct Splitter {
    Regex regex;
    SplitStep::Behavior behavior;
    bool invert;

    void Split(std::string_view text, Sink sink) const;
  };

  void RunFrom(size_t step, std::string_view text, bool at_start, Sink sink) const;

  std::vector<std::variant<Splitter, SpaceStep>> steps_;
};

}  // namespace ridge
