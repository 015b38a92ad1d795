// Ridge has one way to fail: throw an Error. Bugs are not errors: they stop at RIDGE_ASSERT.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace ridge {

// Each code has the meaning of the gRPC status of the same name.
enum class ErrorCode {
  kInvalidArgument,
  kNotFound,
  kFailedPrecondition,
  kResourceExhausted,
  kUnimplemented,
  kUnavailable,
  kDataLoss,
  kInternal,
};

// The message is shown to users as it is. It names the thing, the value found and the way out.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  Error(ErrorCode code, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), code_(code) {}

  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

[[noreturn]] void AssertionFailed(const char* condition, const char* file, int line);

}  // namespace ridge

// Checked in every build type.
#define RIDGE_ASSERT(...) \
  ((__VA_ARGS__) ? void() : ::ridge::AssertionFailed(#__VA_ARGS__, __FILE__, __LINE__))
