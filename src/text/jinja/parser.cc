#include "text/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "text/jinja/expression_parser.h"
#include "text/jinja/lexer.h"
#include "text/jinja/limits.h"

namespace ridge::jinja {
namespace {

// Each Parse function for a tag starts after the tag's name and stops before its last %}.
class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : in_(Lex(source)) {}

  Body Run() {
    try {
      Body body;
      while (in_.Peek().kind != Token::Kind::kEnd) body.push_back(ParseStatement());
      return body;
    } catch (const Error& error) {
      Fail("line {}: {}", in_.Peek().line, error.what());
    }
  }

 private:
  Statement ParseStatement() {
    const Token& token = in_.Take();
    if (token.kind == Token::Kind::kText) {
      return {token.line, Output{Literal(Value::String(token.text))}};
    }
    const bool is_output = token.text == "{{";
    Statement statement{token.line, is_output ? Output{in_.ParseTuple()} : ParseTag()};
    in_.Expect(is_output ? "}}" : "%}");
    return statement;
  }

  decltype(Statement::node) ParseTag() {
    const DepthGuard guard(depth_, kMaxNesting);
    const std::string tag = in_.ExpectName();
    if (tag == "if") return ParseIf();
    if (tag == "for") return ParseFor();
    if (tag == "macro") return ParseMacro();
    if (tag == "with") return ParseWith();
    if (tag == "generation") return Scoped{.body = ParseBlock("endgeneration")};
    if (tag == "filter") {
      return Capture{.value = ParseFilters(in_.ParseFilter(Variable(kCapturedText))),
                     .body = ParseBlock("endfilter")};
    }
    if (tag == "set") {
      Expression target = in_.ParseTarget();
      if (in_.Accept("=")) return Set{std::move(target), in_.ParseTuple()};
      return Capture{std::move(target), ParseFilters(Variable(kCapturedText)),
                     ParseBlock("endset")};
    }
    if (in_loop_ && tag == "break") return Flow::kBreak;
    if (in_loop_ && tag == "continue") return Flow::kContinue;
    Fail("the tag '{}' is out of place or not supported", tag);
  }

  // Closes the open tag, and reads up to the name of a tag that is `end` or one of `middles`.
  Body ParseBodyUntil(std::string_view end, std::initializer_list<std::string_view> middles) {
    in_.Expect("%}");
    const auto is_next = [&](std::string_view name) { return in_.At("{%") && in_.At(name, 1); };
    Body body;
    while (!is_next(end) && std::ranges::none_of(middles, is_next)) {
      if (in_.Peek().kind == Token::Kind::kEnd) in_.Expect(end);
      body.push_back(ParseStatement());
    }
    in_.Take();
    return body;
  }

  Body ParseBlock(std::string_view end) {
    Body body = ParseBodyUntil(end, {});
    in_.Take();
    return body;
  }

  Body ParseOtherwise(std::string_view end) {
    if (in_.Accept("else")) return ParseBlock(end);
    in_.Expect(end);
    return {};
  }

  If ParseIf() {
    If node;
    do {
      node.branches.push_back({in_.ParseTuple(), ParseBodyUntil("endif", {"elif", "else"})});
    } while (in_.Accept("elif"));
    node.otherwise = ParseOtherwise("endif");
    return node;
  }

  For ParseFor() {
    For node{.target = in_.ParseTarget()};
    in_.Expect("in");
    node.items = in_.ParseTuple(/*allow_conditional=*/false);
    if (in_.Accept("if")) node.condition = in_.ParseExpression();
    if (in_.At("recursive")) Fail("recursive loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    node.body = ParseBodyUntil("endfor", {"else"});
    in_loop_ = was_in_loop;
    node.otherwise = ParseOtherwise("endfor");
    return node;
  }

  Macro ParseMacro() {
    Macro node{.name = in_.ExpectName()};
    in_.Expect("(");
    while (!in_.Accept(")")) {
      const std::string& name = node.parameters.emplace_back(in_.ExpectName());
      node.defaults.push_back(in_.Accept("=") ? in_.ParseExpression()
                                              : Literal(Value::Undefined(fmt::format(
                                                    "the argument '{}' was not given", name))));
      if (!in_.At(")")) in_.Expect(",");
    }
    const bool was_in_loop = std::exchange(in_loop_, false);
    node.body = ParseBlock("endmacro");
    in_loop_ = was_in_loop;
    return node;
  }

  Scoped ParseWith() {
    Scoped node;
    while (!in_.At("%}")) {
      if (!node.variables.empty()) in_.Expect(",");
      Expression target = in_.ParseTarget();
      in_.Expect("=");
      node.variables.push_back({std::move(target), in_.ParseExpression()});
    }
    node.body = ParseBlock("endwith");
    return node;
  }

  Expression ParseFilters(Expression input) {
    while (in_.Accept("|")) input = in_.ParseFilter(std::move(input));
    return input;
  }

  ExpressionParser in_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Body Parse(std::string_view source) { return StatementParser(source).Run(); }

}  // namespace ridge::jinja
