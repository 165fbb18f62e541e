#pragma once

#include <optional>
#include <string>

#include "transport/monitor/output_file.hpp"

namespace metaroce::monitor {

// A line for each change of state, with the time and the process. It is thread-safe.
class Log {
 public:
  // With an empty name it is off. Throws os::Error.
  explicit Log(const std::string& name);

  explicit operator bool() const { return file_.has_value(); }
  [[gnu::format(printf, 2, 3)]] void operator()(const char* format, ...) const noexcept;

 private:
  std::optional<OutputFile> file_;
};

}  // namespace metaroce::monitor
