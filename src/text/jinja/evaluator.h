// Evaluates expressions for one rendering, on one thread.
#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "text/jinja/limits.h"
#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

namespace ridge::jinja {

// The variables of the template, of one turn of a loop, or of one call of a macro.
struct Scope {
  std::shared_ptr<Scope> parent;
  std::map<std::string_view, Value> variables;  // The names belong to the syntax tree.
};

class Evaluator {
 public:
  // `variables` must outlive it.
  explicit Evaluator(const Dict& variables) : variables_(variables) {}
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  ~Evaluator();

  Value Evaluate(const Expression& expression, const Scope& scope);
  void Assign(const Expression& target, const Value& value, Scope& scope);

  // Counts one step and one level of recursion. Statements share the count with expressions.
  [[nodiscard]] DepthGuard Enter();

 private:
  class Namespace;

  Value Lookup(std::string_view name, const Scope& scope);
  Value MakeNamespace(const Arguments& arguments);
  Value EvaluateCollection(const Expression& expression, const Scope& scope);
  Value EvaluateApplication(const Expression& expression, const Scope& scope);
  bool EvaluateComparison(const Expression& expression, const Scope& scope);

  const Dict& variables_;
  std::vector<std::shared_ptr<Namespace>> namespaces_;
  int depth_ = 0;
};

}  // namespace ridge::jinja
