#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace misrank {

/// How many of a caption's words may change.
class WordBudget {
 public:
  WordBudget() = default;
  /// A count, a percentage such as "15%", or "all".
  explicit WordBudget(std::string_view text);

  /// A percentage is rounded down, but allows at least one word.
  int64_t allowed(int64_t words) const;
  bool any() const { return count_ > 0 || percent_ > 0; }
  std::string to_string() const;

 private:
  int64_t count_ = 0;
  double percent_ = 0;
};

struct Budget {
  int64_t levels = 0;  // the largest change to a pixel, in grey levels
  WordBudget words = {};
  std::optional<int64_t> passes = {};  // for each image and surrogate

  double eps() const { return static_cast<double>(levels) / 255; }
};

/// Reads "8/255" or "0.0314" as a share of the pixel range. `option` names the value in errors.
double parse_pixel_change(std::string_view option, std::string_view text);
/// The same, rounded down to whole grey levels with 0.01 of slack.
int64_t parse_levels(std::string_view text);

}  // namespace misrank
