// A plan, for people and for programs.
#pragma once

#include <string>

#include "planner/plan.h"

namespace ridge::planner {

std::string ToTable(const Plan& plan);
std::string ToJson(const Plan& plan);

}  // namespace ridge::planner
