#pragma once

// Charts as SVG that stands alone. Text takes the colour around it, and series differ in dashes and marks as well as
// in colour.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace misrank {

struct Axis {
  enum class Scale : uint8_t { linear, percent, log };

  std::string label;
  Scale scale = Scale::linear;
  std::vector<std::string> categories = {};  // if there are any, values are places among them
};

struct Point {
  double x = 0;
  double y = 0;
  std::optional<std::pair<double, double>> interval = {};  // of y
};

struct Plot {
  enum class Style : uint8_t {
    lines,  // with a mark now and then
    marked_lines,
    marks,
    cloud  // small marks, around a diagonal
  };

  std::string title;
  Axis x;
  Axis y;
  Style style = Style::marked_lines;
  std::vector<std::pair<std::string, std::vector<Point>>> series = {};
};

std::string draw(const Plot& plot);

/// A percentage before and after, with the latter's interval.
struct Fall {
  std::string label;
  double before = 0;
  double after = 0;
  double low = 0;
  double high = 0;
};

std::string draw(const std::string& title, const std::vector<Fall>& falls);

}  // namespace misrank
