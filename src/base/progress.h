#pragma once

#include <cstddef>
#include <string>

#include "base/units.h"

namespace ridge {

// Shows on standard error how many of a job's bytes are done: a bar redrawn in place on a
// terminal, and a plain line every few seconds elsewhere. For one thread.
class ProgressBar {
 public:
  // The `done` bytes that earlier work left do not count towards the rate.
  ProgressBar(std::string label, size_t done, size_t total);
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
  const bool on_terminal_;
  const Time started_ = Now();
  Time drawn_;
  size_t done_;
};

}  // namespace ridge
