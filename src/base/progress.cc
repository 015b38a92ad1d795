#include "base/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

namespace ridge {
namespace {

constexpr size_t kBarCells = 20;

size_t TerminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(std::string label, size_t done, size_t total, Format format)
    : label_(std::move(label)),
      done_at_start_(done),
      total_(total),
      format_(format),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      done_(done) {
  Draw();
}

ProgressBar::~ProgressBar() {
  Draw();
  if (on_terminal_) std::fputc('\n', stderr);
}

void ProgressBar::Update(size_t done) {
  done_ = done;
  if (Now() - drawn_ >= Seconds(on_terminal_ ? 0.1 : 10)) Draw();
}

void ProgressBar::Draw() {
  drawn_ = Now();
  const size_t percent = done_ >= total_ ? 100 : 100 * done_ / total_;
  std::string figures = fmt::format("{:3}% of {}", percent, format_(total_));
  if (const Seconds elapsed = drawn_ - started_; done_ > done_at_start_ && elapsed > Seconds(0)) {
    const double rate = static_cast<double>(done_ - done_at_start_) / elapsed.count();
    figures += fmt::format(", {}/s", format_(static_cast<size_t>(rate)));
  }
  if (!on_terminal_) {
    std::fputs(fmt::format("{}: {}\n", label_, figures).c_str(), stderr);
    return;
  }
  // A line that wraps cannot be redrawn, so the label gives way first.
  const std::string bar =
      fmt::format(" [{:{}}] {}", std::string(percent * kBarCells / 100, '='), kBarCells, figures);
  const size_t room = TerminalColumns() - 1;
  const std::string line = label_.substr(0, room - std::min(room, bar.size())) + bar;
  std::fputs(fmt::format("\r{0:{1}.{1}}", line, room).c_str(), stderr);
}

}  // namespace ridge
