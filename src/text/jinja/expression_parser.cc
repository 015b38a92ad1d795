#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "text/jinja/limits.h"

namespace ridge::jinja {
namespace {

using enum Expression::Kind;

// Binary arithmetic binds ever more tightly from level 0 to this one.
constexpr int kTightestLevel = 3;

int ArithmeticLevel(const Token& token) {
  if (token.kind != Token::Kind::kSymbol) return -1;
  const std::string& op = token.text;
  if (op == "+" || op == "-") return 0;
  if (op == "~") return 1;
  if (op == "*" || op == "/" || op == "//" || op == "%") return 2;
  return op == "**" ? kTightestLevel : -1;
}

void AddOperand(Expression& parent, Expression operand) {
  if (operand.height == kMaxRecursion) Fail("an expression has over {} levels", kMaxRecursion);
  parent.height = std::max(parent.height, operand.height + 1);
  parent.operands.push_back(std::move(operand));
}

template <typename... Operands>
Expression Node(Expression::Kind kind, std::string name, Operands... operands) {
  Expression node{.kind = kind, .name = std::move(name)};
  (AddOperand(node, std::move(operands)), ...);
  return node;
}

}  // namespace

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Take() {
  const Token& token = Peek();
  ++next_;
  return token;
}

bool ExpressionParser::At(std::string_view word, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
         token.text == word;
}

bool ExpressionParser::AtAny(std::initializer_list<std::string_view> words) const {
  return std::ranges::any_of(words, [&](std::string_view word) { return At(word); });
}

bool ExpressionParser::Accept(std::string_view word) {
  if (!At(word)) return false;
  Take();
  return true;
}

void ExpressionParser::Expect(std::string_view word) {
  if (!Accept(word)) FailExpecting(fmt::format("'{}'", word));
}

std::string ExpressionParser::ExpectName() {
  if (Peek().kind != Token::Kind::kName) FailExpecting("a name");
  return Take().text;
}

void ExpressionParser::FailExpecting(std::string_view wanted) const {
  if (Peek().kind == Token::Kind::kEnd) Fail("expected {}, found the end", wanted);
  Fail("expected {}, found '{:.80}'", wanted, Peek().text);
}

template <typename ParseItem>
Expression ExpressionParser::ParseCommaSeparated(ParseItem parse_item) {
  Expression first = parse_item();
  if (!At(",")) return first;
  Expression tuple = Node(kTuple, "", std::move(first));
  while (Accept(",") && !AtAny({")", "}}", "%}"})) AddOperand(tuple, parse_item());
  return tuple;
}

Expression ExpressionParser::ParseTuple(bool allow_conditional) {
  return ParseCommaSeparated([&] { return allow_conditional ? ParseExpression() : ParseOr(); });
}

Expression ExpressionParser::ParseTarget() {
  const DepthGuard guard(depth_, kMaxNesting);
  return ParseCommaSeparated([&] {
    if (Accept("(")) {
      Expression inner = ParseTarget();
      Expect(")");
      return inner;
    }
    Expression variable = Variable(ExpectName());
    if (!Accept(".")) return variable;
    return Node(kAttribute, ExpectName(), std::move(variable));
  });
}

Expression ExpressionParser::ParseExpression() {
  const DepthGuard guard(depth_, kMaxNesting);
  Expression result = ParseOr();
  while (Accept("if")) {
    result = Node(kConditional, "", std::move(result), ParseOr());
    AddOperand(result, Accept("else") ? ParseExpression() : Literal({}));
  }
  return result;
}

Expression ExpressionParser::ParseOr() {
  Expression result = ParseAnd();
  while (Accept("or")) result = Node(kOr, "", std::move(result), ParseAnd());
  return result;
}

Expression ExpressionParser::ParseAnd() {
  Expression result = ParseNot();
  while (Accept("and")) result = Node(kAnd, "", std::move(result), ParseNot());
  return result;
}

Expression ExpressionParser::ParseNot() {
  if (!Accept("not")) return ParseComparison();
  const DepthGuard guard(depth_, kMaxNesting);
  return Node(kNot, "", ParseNot());
}

Expression ExpressionParser::ParseComparison() {
  const auto at_operator = [&] {
    return AtAny({"==", "!=", "<", "<=", ">", ">=", "in"}) || (At("not") && At("in", 1));
  };
  Expression first = ParseArithmetic(0);
  if (!at_operator()) return first;
  Expression chain = Node(kComparison, "", std::move(first));
  while (at_operator()) {
    chain.labels.emplace_back(Accept("not") ? "not " : "").append(Take().text);
    AddOperand(chain, ParseArithmetic(0));
  }
  return chain;
}

Expression ExpressionParser::ParseArithmetic(int level) {
  Expression result = ParseFiltersAndTests(ParseSigned());
  while (ArithmeticLevel(Peek()) >= level) {
    const Token& op = Take();
    result =
        Node(kArithmetic, op.text, std::move(result), ParseArithmetic(ArithmeticLevel(op) + 1));
  }
  return result;
}

Expression ExpressionParser::ParseSigned() {
  if (!AtAny({"-", "+"})) return ParsePostfix(ParsePrimary());
  const DepthGuard guard(depth_, kMaxNesting);
  const std::string& sign = Take().text;
  return Node(kArithmetic, sign, Literal(Value::Integer(0)), ParseSigned());
}

Expression ExpressionParser::ParseFiltersAndTests(Expression input) {
  while (AtAny({"|", "is"})) {
    input = Take().text == "|" ? ParseFilter(std::move(input)) : ParseTest(std::move(input));
  }
  return input;
}

Expression ExpressionParser::ParseFilter(Expression input) {
  Expression filter = Node(kFilter, ExpectName(), std::move(input));
  return At("(") ? ParseArguments(std::move(filter)) : std::move(filter);
}

Expression ExpressionParser::ParseTest(Expression input) {
  const bool negated = Accept("not");
  Expression test = Node(kTest, ExpectName(), std::move(input));
  if (At("(")) {
    test = ParseArguments(std::move(test));
  } else if (Peek().kind == Token::Kind::kSymbol ? AtAny({"[", "{"})
                                                 : !AtAny({"else", "or", "and"})) {
    AddOperand(test, ParsePostfix(ParsePrimary()));
  }
  return negated ? Node(kNot, "", std::move(test)) : std::move(test);
}

Expression ExpressionParser::ParsePostfix(Expression owner) {
  for (;;) {
    if (At("(")) {
      owner = ParseArguments(Node(kCall, "", std::move(owner)));
    } else if (Accept("[")) {
      owner = ParseSubscript(std::move(owner));
      Expect("]");
    } else if (!Accept(".")) {
      return owner;
    } else if (Peek().kind == Token::Kind::kInteger) {
      owner = Node(kItem, "", std::move(owner), ParseNumber());
    } else {
      owner = Node(kAttribute, ExpectName(), std::move(owner));
    }
  }
}

Expression ExpressionParser::ParseSubscript(Expression owner) {
  const auto parse_bound = [&] { return AtAny({":", "]"}) ? Literal({}) : ParseExpression(); };
  Expression start = At(":") ? Literal({}) : ParseExpression();
  if (!At(":")) return Node(kItem, "", std::move(owner), std::move(start));
  Expression slice = Node(kSlice, "", std::move(owner), std::move(start));
  while (slice.operands.size() < 4) AddOperand(slice, Accept(":") ? parse_bound() : Literal({}));
  return slice;
}

Expression ExpressionParser::ParsePrimary() {
  if (Peek().kind == Token::Kind::kInteger || Peek().kind == Token::Kind::kFloat) {
    return ParseNumber();
  }
  if (Peek().kind == Token::Kind::kString) {
    std::string text;
    while (Peek().kind == Token::Kind::kString) text += Take().text;
    return Literal(Value::String(text));
  }
  if (Accept("true") || Accept("True")) return Literal(Value::Bool(true));
  if (Accept("false") || Accept("False")) return Literal(Value::Bool(false));
  if (Accept("none") || Accept("None")) return Literal(Value::None());
  if (Peek().kind == Token::Kind::kName) return Variable(Take().text);
  if (Accept("(")) {
    Expression inner = At(")") ? Node(kTuple, "") : ParseTuple();
    Expect(")");
    return inner;
  }
  if (!AtAny({"[", "{"})) FailExpecting("an expression");
  Expression collection = Node(Take().text == "[" ? kList : kDict, "");
  const std::string_view closer = collection.kind == kList ? "]" : "}";
  while (!Accept(closer)) {
    AddOperand(collection, ParseExpression());
    if (collection.kind == kDict) {
      Expect(":");
      AddOperand(collection, ParseExpression());
    }
    if (!At(closer)) Expect(",");
  }
  return collection;
}

Expression ExpressionParser::ParseNumber() {
  const Token& token = Take();
  const auto parse = [&](auto number) {
    const std::string_view text = token.text;
    if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) {
      Fail("the number {:.80} does not fit in 64 bits", text);
    }
    return number;
  };
  return Literal(token.kind == Token::Kind::kFloat ? Value::Float(parse(0.0))
                                                   : Value::Integer(parse(int64_t{0})));
}

Expression ExpressionParser::ParseArguments(Expression call) {
  Expect("(");
  while (!Accept(")")) {
    if (AtAny({"*", "**"})) {
      call.labels.push_back(Take().text);
    } else if (At("=", 1) || !call.labels.empty()) {
      call.labels.push_back(ExpectName());
      Expect("=");
    }
    AddOperand(call, ParseExpression());
    if (!At(")")) Expect(",");
  }
  return call;
}

}  // namespace ridge::jinja
