#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace ridge {

void AssertionFailed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "{}:{}: bug in Ridge: `{}` does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace ridge
