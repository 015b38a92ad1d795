// A tokenizer's regular expression. These are written for Oniguruma and run here on PCRE2, so
// syntax that the two read differently is translated or refused. Any thread may call it.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "text/marked_text.h"

struct pcre2_real_code_8;

namespace ridge {

class Regex {
 public:
  explicit Regex(std::string_view pattern);

  // The first match that is not empty, from `from` on. `text` must be valid UTF-8.
  std::optional<ByteRange> Find(std::string_view text, size_t from) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace ridge
