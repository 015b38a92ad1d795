// A parsed template.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/jinja/value.h"

namespace ridge::jinja {

struct Expression {
  enum class Kind {  // And what `operands` holds.
    kLiteral,
    kVariable,
    kList,         // Items.
    kTuple,        // Items.
    kDict,         // Key, value, key, value...
    kAttribute,    // Owner.
    kItem,         // Owner, key.
    kSlice,        // Owner, start, stop, step.
    kCall,         // Function, arguments.
    kFilter,       // Input, arguments.
    kTest,         // Input, arguments.
    kNot,          // One.
    kAnd,          // Two.
    kOr,           // Two.
    kArithmetic,   // Two.
    kComparison,   // Two or more, with an operator between each pair in `labels`.
    kConditional,  // If true, condition, if false.
  };

  Kind kind = Kind::kLiteral;
  std::string name;  // Of the variable, attribute, filter, test or arithmetic operator.
  std::vector<Expression> operands;
  std::vector<std::string>
      labels;  // In a call, filter or test: the last arguments' names, * or **.
  Value literal;
  int height = 0;  // Bounded, so that recursion over the tree is too.
};

struct Statement;
using Body = std::vector<Statement>;

struct Output {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Body body;
  };
  std::vector<Branch> branches;
  Body otherwise;
};

// Here and below, a target is a variable, a tuple of targets, or a namespace's attribute.
struct For {
  Expression target;
  Expression items;
  std::optional<Expression> condition;
  Body body;
  Body otherwise;
};

struct Set {
  Expression target;
  Expression value;
};

// A `set` or `filter` block: renders `body` into the variable kCapturedText, evaluates `value`, and
// assigns the result to `target`, or else writes it.
struct Capture {
  std::optional<Expression> target;
  Expression value;
  Body body;
};
inline constexpr const char* kCapturedText = "captured text";  // No template can spell it.

// A `with` or `generation` block.
struct Scoped {
  std::vector<Set> variables;
  Body body;
};

struct Macro {
  std::string name;
  std::vector<std::string> parameters;
  std::vector<Expression> defaults;  // One for each parameter.
  Body body;
};

// Where control goes after a statement. As a statement itself: `break` or `continue`.
enum class Flow { kNext, kBreak, kContinue };

struct Statement {
  int line = 0;
  std::variant<Output, If, For, Set, Capture, Scoped, Macro, Flow> node;
};

}  // namespace ridge::jinja
