#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace metaroce::command {

// Columns of text, each as wide as its widest cell.
class Table {
 public:
  using Row = std::vector<std::string>;

  explicit Table(Row heading) : rows_{std::move(heading)} {}

  void add(Row row) { rows_.push_back(std::move(row)); }
  bool is_empty() const { return rows_.size() == 1; }
  // 0 rows is no limit.
  std::string to_lines(size_t most_rows = 0) const;

 private:
  std::vector<Row> rows_;
};

// A cell for a time, of which 0 is none.
std::string microseconds(std::chrono::nanoseconds time);

}  // namespace metaroce::command
