// Reading flags' values. Each function throws an Error that names the flag.
#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "trace/workload.h"

namespace ridge::cli {

template <typename Parse>
auto ParseAs(const char* flag, const std::string& text, Parse parse) {
  try {
    return parse(text);
  } catch (const Error& error) {
    throw Error(error.code(), "{}: {}", flag, error.what());
  }
}

// Of --input and --output.
Lengths ParseLengths(const std::string& input, const std::string& output);

void RequireWithin(const char* flag, std::optional<double> value, double least, double most);

}  // namespace ridge::cli
