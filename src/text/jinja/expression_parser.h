// A cursor over a template's tokens, and the grammar of expressions, with Jinja's precedence.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace ridge::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& Peek(size_t ahead = 0) const;
  const Token& Take();

  // A `word` is a name or a symbol.
  bool At(std::string_view word, size_t ahead = 0) const;
  bool AtAny(std::initializer_list<std::string_view> words) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  std::string ExpectName();
  [[noreturn]] void FailExpecting(std::string_view wanted) const;

  Expression ParseExpression();

  // Expressions with commas between them are a tuple. After `for x in`, an `if` is the loop's own.
  Expression ParseTuple(bool allow_conditional = true);

  Expression ParseTarget();

  // A filter's name and arguments, after the bar.
  Expression ParseFilter(Expression input);

 private:
  template <typename ParseItem>
  Expression ParseCommaSeparated(ParseItem parse_item);

  Expression ParseOr();
  Expression ParseAnd();
  Expression ParseNot();
  Expression ParseComparison();
  Expression ParseArithmetic(int level);
  Expression ParseSigned();
  Expression ParseFiltersAndTests(Expression input);
  Expression ParseTest(Expression input);
  Expression ParsePostfix(Expression owner);
  Expression ParseSubscript(Expression owner);
  Expression ParsePrimary();
  Expression ParseNumber();
  Expression ParseArguments(Expression call);

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

inline Expression Literal(Value value) { return {.literal = std::move(value)}; }
inline Expression Variable(std::string name) {
  return {.kind = Expression::Kind::kVariable, .name = std::move(name)};
}

}  // namespace ridge::jinja
