#include "transport/monitor/log.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <ctime>

namespace metaroce::monitor {

Log::Log(const std::string& name) {
  if (name == "stderr" || name == "/dev/stderr") {
    file_ = OutputFile::standard_error();
  } else if (!name.empty()) {
    file_.emplace("log", name);
  }
}

void Log::operator()(const char* format, ...) const noexcept {
  if (!file_) return;
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  tm date{};
  gmtime_r(&now.tv_sec, &date);
  std::array<char, 512> line{};
  size_t size = std::strftime(line.data(), line.size(), "%FT%T", &date);
  size +=
      std::snprintf(&line[size], line.size() - size, ".%06ldZ metaroce[%d]: ", now.tv_nsec / 1000, getpid());
  va_list values;
  va_start(values, format);
  size += std::vsnprintf(&line[size], line.size() - size, format, values);
  va_end(values);
  size = std::min(size, line.size() - 1);
  line[size] = '\n';
  file_->write({line.data(), size + 1});
}

}  // namespace metaroce::monitor
