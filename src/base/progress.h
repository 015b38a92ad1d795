#pragma once

#include <cstddef>
#include <string>

#include "base/units.h"

namespace ridge {

// Shows on standard error how much of a job is done: a bar redrawn in place on a terminal,
// and a plain line every few seconds elsewhere. For one thread.
class ProgressBar {
 public:
  // Writes an amount with its unit.
  using Format = std::string (*)(size_t amount);

  // What earlier work left `done` does not count towards the rate.
  ProgressBar(std::string label, size_t done, size_t total, Format format = FormatBytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Cheap enough to call for every piece.
  void Update(size_t done);

 private:
  void Draw();

  const std::string label_;
  const size_t done_at_start_;
  const size_t total_;
  const Format format_;
  const bool on_terminal_;
  const Time started_ = Now();
  Time drawn_;
  size_t done_;
};

}  // namespace ridge
