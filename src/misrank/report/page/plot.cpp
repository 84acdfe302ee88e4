#include "misrank/report/page/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "misrank/report/page/markup.h"

namespace misrank {
namespace {

constexpr double width = 420;
constexpr double line_height = 18;
constexpr size_t line_length = 50;  // in characters

/// Okabe and Ito's, which show on white and on black. The three lists' lengths share no factor.
constexpr std::array colours{"#8a8a8a", "#d55e00", "#1a8ad4", "#009e73", "#cc79a7", "#c98a00", "#8f73e0"};
constexpr std::array dashes{"5 3", "none", "1.5 3", "9 3 2 3"};
constexpr std::array shapes{"m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-3.5-3.5h7v7h-7z", "m0-5 4.5 8h-9z",
                            "m0-5 5 5-5 5-5-5z", "m0 5 4.5-8h-9z"};

class Svg {
 public:
  void text(double x, double y, const std::string& words, const char* anchor = "start", const char* more = "") {
    body_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="currentColor" {}>{}</text>)", x, y,
                         anchor, more, escape(words));
  }
  /// Returns where the next line would go.
  double paragraph(double x, double y, const std::string& words, const char* more = "") {
    for (const std::string& line : wrap(words, line_length - static_cast<size_t>(x / 7))) {
      text(x, y, line, "start", more);
      y += line_height;
    }
    return y;
  }
  void rule(double x1, double y1, double x2, double y2, double opacity, const char* colour = "currentColor") {
    body_ += fmt::format(R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="{}" opacity="{}"/>)", x1, y1, x2, y2, colour,
                         opacity);
  }
  void line(const std::string& points, size_t series) {
    body_ += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="2" stroke-dasharray="{}"/>)",
                         points, colours[series % colours.size()], dashes[series % dashes.size()]);
  }
  void mark(double x, double y, size_t series) {
    body_ += fmt::format(R"(<path d="M{:.1f} {:.1f}{}" fill="{}"/>)", x, y, shapes[series % shapes.size()],
                         colours[series % colours.size()]);
  }
  void cloud(const std::set<std::pair<long, long>>& places, size_t series) {
    body_ += R"(<path d=")";
    for (const auto& [x, y] : places) body_ += fmt::format("M{} {}{}", x, y, shapes[series % shapes.size()]);
    body_ += fmt::format(R"(" fill="none" stroke="{}" opacity="0.7"/>)", colours[series % colours.size()]);
  }

  std::string finish(const std::string& title, double height) const {
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {:.0f}" role="img" font-family="Helvetica,Arial,sans-serif" font-size="13"><title>{}</title>{}</svg>)",
        width, height, escape(title), body_);
  }

 private:
  std::string body_;
};

/// An axis that covers its values, between two pixel positions.
class Ruler {
 public:
  Ruler(const Axis& axis, double least, double most, double from, double to)
      : log_(axis.scale == Axis::Scale::log), from_(from), to_(to) {
    if (!axis.categories.empty()) {
      const size_t count = axis.categories.size();
      low_ = -0.4;
      high_ = static_cast<double>(count) - 0.6;
      for (size_t i = 0; i < count; ++i)
        ticks.emplace_back(i, shorten(axis.categories[i], std::max<size_t>(48 / count, 3)));
    } else if (log_) {
      low_ = 1;
      high_ = std::max(most, 10.0);
      for (int64_t tick = 1; static_cast<double>(tick) <= high_; tick *= 10)
        ticks.emplace_back(tick, std::to_string(tick));
    } else {
      if (axis.scale == Axis::Scale::percent) most = 100;
      least = std::min(least, 0.0);
      most = most > least ? std::max(most, 0.0) : least + 1;
      const double rough = (most - least) / 5;
      const double power = std::pow(10, std::floor(std::log10(rough)));
      const double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
      const auto first = std::lround(std::floor(least / step));
      const auto last = std::lround(std::ceil(most / step));
      for (auto i = first; i <= last; ++i) ticks.emplace_back(double(i) * step, fmt::format("{:g}", double(i) * step));
      low_ = ticks.front().first;
      high_ = ticks.back().first;
    }
  }

  double operator()(double value) const {
    return std::lerp(from_, to_, log_ ? std::log(value) / std::log(high_) : (value - low_) / (high_ - low_));
  }

  std::vector<std::pair<double, std::string>> ticks;

 private:
  bool log_;
  double low_ = 0;
  double high_ = 1;
  double from_;
  double to_;
};

std::pair<double, double> extent(const Plot& plot, double Point::* coordinate) {
  std::pair range(std::numeric_limits<double>::max(), std::numeric_limits<double>::lowest());
  for (const auto& [name, points] : plot.series) {
    for (const Point& point : points)
      range = {std::min(range.first, point.*coordinate), std::max(range.second, point.*coordinate)};
  }
  return range;
}

void draw_series(Svg& svg, Plot::Style style, const std::vector<Point>& points, size_t number, const Ruler& x,
                 const Ruler& y) {
  if (style == Plot::Style::cloud) {
    std::set<std::pair<long, long>> places;  // on a grid, so that any number of queries makes a small file
    for (const Point& point : points) places.emplace(4 * std::lround(x(point.x) / 4), 4 * std::lround(y(point.y) / 4));
    svg.cloud(places, number);
    return;
  }
  std::string path;
  for (const Point& point : points) {
    path += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.y));
    if (point.interval)
      svg.rule(x(point.x), y(point.interval->first), x(point.x), y(point.interval->second), 0.8,
               colours[number % colours.size()]);
    const size_t every = style == Plot::Style::lines ? std::max<size_t>(points.size() / 4, 1) : 1;
    if ((&point - points.data()) % every == number % every) svg.mark(x(point.x), y(point.y), number);
  }
  if (style != Plot::Style::marks) svg.line(path, number);
}

}  // namespace

std::string draw(const Plot& plot) {
  constexpr double left = 60;
  constexpr double right = width - 20;
  Svg svg;
  const double top = svg.paragraph(0, 14, plot.title, R"(font-weight="bold")");
  const double bottom = top + 200;
  auto across = extent(plot, &Point::x);
  auto up = extent(plot, &Point::y);
  if (plot.style == Plot::Style::cloud) across.second = up.second = std::max(across.second, up.second);
  const Ruler x(plot.x, across.first, across.second, left, right);
  const Ruler y(plot.y, up.first, up.second, bottom, top);
  for (const auto& [value, label] : x.ticks) {
    svg.rule(x(value), top, x(value), bottom, 0.12);
    svg.text(x(value), bottom + 19, label, "middle");
  }
  for (const auto& [value, label] : y.ticks) {
    svg.rule(left, y(value), right, y(value), 0.12);
    svg.text(left - 8, y(value) + 4, label, "end");
  }
  svg.text((left + right) / 2, bottom + 37, plot.x.label, "middle");
  svg.text(-(top + bottom) / 2, 11, plot.y.label, "middle", "transform=\"rotate(-90)\"");
  if (plot.style == Plot::Style::cloud) svg.rule(left, bottom, right, top, 0.5);

  double legend = bottom + 60;
  size_t number = plot.series.front().first.starts_with("clean") ? 0 : 1;  // grey is for no attack
  for (const auto& [name, points] : plot.series) {
    draw_series(svg, plot.style, points, number, x, y);
    if (plot.style <= Plot::Style::marked_lines) svg.line(fmt::format("4,{0} 40,{0}", legend - 4), number);
    svg.mark(22, legend - 4, number);
    legend = svg.paragraph(48, legend, name);
    ++number;
  }
  return svg.finish(plot.title, legend - 8);
}

std::string draw(const std::string& title, const std::vector<Fall>& falls) {
  Svg svg;
  const Ruler x({"", Axis::Scale::percent}, 0, 100, 10, width - 128);
  double y = svg.paragraph(0, 14, title, R"(font-weight="bold")") + 4;
  for (const Fall& fall : falls) {
    y = svg.paragraph(0, y, fall.label) - 4;
    svg.rule(x(0), y, x(100), y, 0.15);
    for (const auto& [value, label] : x.ticks) svg.rule(x(value), y - 3, x(value), y + 3, 0.15);
    svg.line(fmt::format("{0:.1f},{2} {1:.1f},{2}", x(fall.before), x(fall.after), y), 0);
    svg.line(fmt::format("{0:.1f},{2} {0:.1f},{3} {0:.1f},{4} {1:.1f},{4} {1:.1f},{2} {1:.1f},{3}", x(fall.low),
                         x(fall.high), y - 5, y + 5, y),
             1);
    svg.mark(x(fall.before), y, 0);
    svg.mark(x(fall.after), y, 1);
    svg.text(width - 2, y + 4, fmt::format("{:.1f} → {:.1f}%", fall.before, fall.after), "end",
             R"(font-weight="bold")");
    y += 26;
  }
  for (const auto& [value, label] : x.ticks) svg.text(x(value), y - 2, label, "middle");
  svg.mark(10, y + 16, 0);
  svg.text(20, y + 20, "clean");
  svg.mark(80, y + 16, 1);
  svg.text(90, y + 20, "attacked, with its 95% interval");
  return svg.finish(title, y + 28);
}

}  // namespace misrank
