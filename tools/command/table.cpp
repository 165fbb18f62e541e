#include "tools/command/table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace metaroce::command {

std::string Table::to_lines(size_t most_rows) const {
  const auto shown =
      std::span(rows_).first(most_rows == 0 ? rows_.size() : std::min(rows_.size(), most_rows + 1));
  std::vector<size_t> widths(rows_[0].size());
  for (const Row& row : shown) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string lines;
  for (const Row& row : shown) {
    for (size_t i = 0; i < row.size(); ++i) {
      lines += fmt::format("{:>{}}{}", row[i], widths[i], i + 1 == row.size() ? "\n" : "  ");
    }
  }
  if (shown.size() < rows_.size()) lines += fmt::format("... and {} more\n", rows_.size() - shown.size());
  return lines;
}

std::string microseconds(std::chrono::nanoseconds time) {
  return time.count() == 0 ? "-" : fmt::format("{:.1f}", time.count() / 1e3);
}

}  // namespace metaroce::command
