#include "misrank/attacks/budget.h"

#include <algorithm>
#include <cmath>

#include "misrank/base/error.h"
#include "misrank/base/settings.h"

namespace misrank {

WordBudget::WordBudget(std::string_view text) {
  if (text == "all") {
    percent_ = 100;
    return;
  }
  const bool is_percent = text.ends_with('%');
  const double number = parse_number(text.substr(0, text.size() - (is_percent ? 1 : 0))).value_or(-1);
  if (number < 0 || number > (is_percent ? 100 : 1e9) || (!is_percent && number != std::floor(number))) {
    throw InputError("--max-words {}: expected a count such as 1, a share such as 15%, or all.", text);
  }
  if (is_percent) {
    percent_ = number;
  } else {
    count_ = static_cast<int64_t>(number);
  }
}

int64_t WordBudget::allowed(int64_t words) const {
  if (percent_ == 0) return std::min(count_, words);
  return std::min(std::max<int64_t>(1, static_cast<int64_t>(percent_ * static_cast<double>(words) / 100)), words);
}

std::string WordBudget::to_string() const {
  if (percent_ == 100) return "all";
  return percent_ > 0 ? fmt::format("{}%", percent_) : std::to_string(count_);
}

double parse_pixel_change(std::string_view option, std::string_view text) {
  const size_t slash = text.find('/');
  const bool bare = slash == std::string_view::npos;
  const double above = parse_number(text.substr(0, slash)).value_or(-1);
  const double below = bare ? 1 : parse_number(text.substr(slash + 1)).value_or(-1);
  if (bare && above >= 1 && above <= 255) {
    throw InputError(
        "{0} {1}: pixels range from 0 to 1, so this would allow any image. For grey levels, write {0} {1}/255.", option,
        text);
  }
  if (above < 0 || below <= 0 || above > below) {
    throw InputError("{} {}: expected a share of the pixel range from 0 to 1, such as 8/255 or 0.0314.", option, text);
  }
  return above / below;
}

int64_t parse_levels(std::string_view text) {
  const double eps = parse_pixel_change("--eps", text);
  const auto levels = static_cast<int64_t>(eps * 255 + 0.01);
  if (levels == 0 && eps > 0) {
    throw InputError("--eps {} is less than one grey level, so no saved pixel could change. Use 1/255 or more.", text);
  }
  return levels;
}

}  // namespace misrank
