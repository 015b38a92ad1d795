// The result of a benchmark whose outputs were right, for people and for programs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/ceiling.h"
#include "bench/check.h"
#include "bench/figures.h"

namespace ridge::bench {

struct Trial {
  double time_scale = 1;
  double requests_per_second = 0;  // Offered.
  Attainment attainment;
};

struct Search {
  std::vector<Trial> trials;
  double goodput = 0;     // Requests a second; 0 if no trial passed.
  bool at_least = false;  // No trial missed, so the server can take more.
};

struct Report {
  std::string model;
  std::string load;  // In words.
  int too_long = 0;  // Requests of the trace that were left out, being beyond the context.
  Figures figures;
  Verdict verdict;

  std::vector<Roofline> devices;  // Empty, like `limits`, if their peaks are not known.
  std::optional<Limits> limits;

  Slo slo;
  std::optional<Attainment> attainment;  // If there is a target.
  std::optional<Search> search;
};

std::string ToTable(const Report& report);
std::string ToJson(const Report& report);

}  // namespace ridge::bench
