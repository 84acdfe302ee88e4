#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace misrank {

/// Where this thread's notices and progress go: standard error, unless a front end says otherwise.
struct Console {
  std::function<void(std::string_view)> write;
  bool redraws = false;  // whether it is a terminal
  /// Called between pieces of work. It throws to stop the command.
  std::function<void()> check_interrupt = [] {};
  /// If it is set, it gives the end of a progress line, from the seconds left in that line's job.
  std::function<std::string(double seconds_left)> format_suffix = {};
};
Console& console();

/// Tells the user something.
void notice(std::string_view message);

/// Such as "2 min 5 s".
std::string format_duration(double seconds);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Shows how far a job is and the time remaining: in place on a terminal, and as a line now and
/// then in a log. A job that ends quickly shows nothing.
class Progress {
 public:
  Progress(std::string label, double total, double already_done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// This is also where an interrupt takes effect.
  void update(double done);
  /// A notice, on a line of its own.
  void note(std::string_view message);

 private:
  std::string label_;
  double total_;
  double already_done_;
  Stopwatch stopwatch_;
  double next_report_ = 1;  // seconds
  bool line_open_ = false;
};

}  // namespace misrank
