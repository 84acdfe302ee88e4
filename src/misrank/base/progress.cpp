#include "misrank/base/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <iostream>
#include <utility>

namespace misrank {
namespace {

constexpr std::string_view clear_line = "\r\033[K";

}  // namespace

std::string format_duration(double seconds) {
  const long whole = std::lround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole % 3600 / 60);
}

Console& console() {
  thread_local Console current{[](std::string_view text) { std::cerr << text; }, isatty(STDERR_FILENO) != 0};
  return current;
}

void notice(std::string_view message) { console().write(fmt::format("{}\n", message)); }

Progress::Progress(std::string label, double total, double already_done)
    : label_(std::move(label)), total_(total), already_done_(already_done) {}

Progress::~Progress() {
  try {
    if (line_open_) console().write(clear_line);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a line left standing is no reason to fail
  }
}

void Progress::note(std::string_view message) {
  if (std::exchange(line_open_, false)) console().write(clear_line);
  notice(message);
}

void Progress::update(double done) {
  console().check_interrupt();
  const double elapsed = stopwatch_.seconds();
  if (elapsed < next_report_ || done <= already_done_) return;
  const double remaining = elapsed * (total_ - done) / (done - already_done_);
  const auto line = fmt::format("{}: {:.0f} of {:.0f} ({:.0f}%), {} remaining{}", label_, std::floor(done), total_,
                                100 * done / total_, format_duration(remaining),
                                console().format_suffix ? console().format_suffix(remaining) : "");
  line_open_ = console().redraws;
  if (line_open_) {
    console().write(fmt::format("{}{}", clear_line, line));
  } else {
    notice(line);
  }
  next_report_ = elapsed + (line_open_ ? 0.2 : 15);
}

}  // namespace misrank
