#pragma once

#include <vector>

#include "protocol/job.h"
#include "protocol/page_key.h"

namespace ridge {

// Adds to `keys` those of the job's full pages that it lacks. Each key covers the salt, the key
// before it and its page's tokens, so equal keys mean equal prefixes.
void ExtendPageKeys(const Job& job, std::vector<PageKey>& keys);

}  // namespace ridge
