#include "text/jinja/evaluator.h"

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace ridge::jinja {
namespace {

using enum Expression::Kind;

void AddArgument(const std::string& label, const Value& value, Arguments& arguments) {
  if (label.empty()) {
    arguments.positional.push_back(value);
  } else if (label == "*") {
    const Value items = Iterate(value);
    for (const Value& item : items.list()) AddArgument("", item, arguments);
  } else if (label == "**") {
    for (const auto& [name, item] : value.dict().entries()) {
      Spend(1 + name.view().size() / kBytesPerStep);
      arguments.named.emplace_back(name.view(), item);
    }
  } else {
    arguments.named.emplace_back(label, value);
  }
  Spend(1);
}

}  // namespace

class Evaluator::Namespace : public Object {
 public:
  explicit Namespace(Dict attributes) : attributes_(std::move(attributes)) {}

  Value Attribute(std::string_view name) const override {
    const Value* found = attributes_.Find(name);
    return found != nullptr ? *found : Value();
  }
  void SetAttribute(std::string_view name, const Value& value) override {
    attributes_.Set(name, value);
  }
  void Clear() { attributes_ = {}; }

 private:
  Dict attributes_;
};

// Namespaces are the only values that can form a cycle, or a chain of unbounded length.
Evaluator::~Evaluator() {
  for (const auto& space : namespaces_) space->Clear();
}

DepthGuard Evaluator::Enter() {
  Spend(1);
  return {depth_, kMaxRecursion};
}

Value Evaluator::Evaluate(const Expression& expression, const Scope& scope) {
  const DepthGuard guard = Enter();
  const auto operand = [&](size_t i) { return Evaluate(expression.operands[i], scope); };
  switch (expression.kind) {
    case kLiteral:
      return expression.literal;
    case kVariable:
      return Lookup(expression.name, scope);
    case kList:
    case kTuple:
    case kDict:
      return EvaluateCollection(expression, scope);
    case kAttribute:
      return GetAttribute(operand(0), expression.name);
    case kItem:
      return GetItem(operand(0), operand(1));
    case kSlice:
      return GetSlice(operand(0), operand(1), operand(2), operand(3));
    case kCall:
    case kFilter:
    case kTest:
      return EvaluateApplication(expression, scope);
    case kNot:
      return Value::Bool(!operand(0).truthy());
    case kAnd:
    case kOr: {
      const Value left = operand(0);
      return left.truthy() == (expression.kind == kOr) ? left : operand(1);
    }
    case kArithmetic: {
      const Value left = operand(0);
      return Calculate(expression.name, left, operand(1));
    }
    case kComparison:
      return Value::Bool(EvaluateComparison(expression, scope));
    case kConditional:
      break;
  }
  return operand(operand(1).truthy() ? 0 : 2);
}

void Evaluator::Assign(const Expression& target, const Value& value, Scope& scope) {
  Spend(1);
  if (target.kind == kVariable) {
    scope.variables[target.name] = value;
  } else if (target.kind == kAttribute) {
    Evaluate(target.operands[0], scope).object().SetAttribute(target.name, value);
  } else {
    const Value parts = Iterate(value);
    if (parts.list().size() != target.operands.size()) {
      Fail("cannot unpack {} values into {} names", parts.list().size(), target.operands.size());
    }
    for (size_t i = 0; i < target.operands.size(); ++i) {
      Assign(target.operands[i], parts.list()[i], scope);
    }
  }
}

Value Evaluator::Lookup(std::string_view name, const Scope& scope) {
  SpendOnBytes(name.size());
  for (const Scope* level = &scope; level != nullptr; level = level->parent.get()) {
    const auto found = level->variables.find(name);
    if (found != level->variables.end()) return found->second;
  }
  if (const Value* given = variables_.Find(name)) return *given;
  if (std::optional<Value> global = FindGlobal(name)) return *global;
  if (name == "namespace") return MakeFunction(std::bind_front(&Evaluator::MakeNamespace, this));
  return Value::Undefined(fmt::format("'{:.80}' is undefined", name));
}

Value Evaluator::MakeNamespace(const Arguments& arguments) {
  const Value attributes = FindGlobal("dict")->object().Call(arguments);
  return Value(namespaces_.emplace_back(std::make_shared<Namespace>(attributes.dict())), {});
}

Value Evaluator::EvaluateCollection(const Expression& expression, const Scope& scope) {
  List items;
  for (const Expression& operand : expression.operands) items.push_back(Evaluate(operand, scope));
  if (expression.kind == kList) return Value(std::move(items));
  if (expression.kind == kTuple) return Value(std::move(items), Value::Flavor::kTuple);
  Dict dict;
  for (size_t i = 0; i < items.size(); i += 2) dict.Set(items[i], items[i + 1]);
  return Value(std::move(dict));
}

Value Evaluator::EvaluateApplication(const Expression& expression, const Scope& scope) {
  const Expression& first = expression.operands[0];
  const Value subject = Evaluate(first, scope);
  const size_t first_named = expression.operands.size() - expression.labels.size();
  Arguments arguments;
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    AddArgument(i < first_named ? "" : expression.labels[i - first_named],
                Evaluate(expression.operands[i], scope), arguments);
  }
  if (expression.kind == kFilter) return ApplyFilter(expression.name, subject, arguments);
  if (expression.kind == kTest) return Value::Bool(ApplyTest(expression.name, subject, arguments));
  if (first.kind == kAttribute && !subject.is_defined()) {
    Fail("the method '{}' is not supported on this value", first.name);
  }
  return subject.object().Call(arguments);
}

bool Evaluator::EvaluateComparison(const Expression& expression, const Scope& scope) {
  Value left = Evaluate(expression.operands[0], scope);
  for (size_t i = 0; i < expression.labels.size(); ++i) {
    Value right = Evaluate(expression.operands[i + 1], scope);
    if (!Compare(expression.labels[i], left, right)) return false;
    left = std::move(right);
  }
  return true;
}

}  // namespace ridge::jinja
