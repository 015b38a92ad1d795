// Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks on, as in transformers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ridge::jinja {

struct Token {
  enum class Kind {
    kText,    // What lies between tags.
    kName,    // Keywords too.
    kString,  // With its escapes resolved.
    kInteger,
    kFloat,
    kSymbol,  // An operator, a bracket, or one of {{ }} {% %}.
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// `source` must be valid UTF-8. The last token is kEnd.
std::vector<Token> Lex(std::string_view source);

}  // namespace ridge::jinja
