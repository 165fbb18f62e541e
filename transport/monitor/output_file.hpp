#pragma once

#include <string>
#include <string_view>

#include "transport/os/fd.hpp"

namespace metaroce::monitor {

// A file that a setting names. `%p` in the name is the process ID.
//
// Whoever opens it while nobody else has it open empties it. Others append, so that the processes of
// one job can share it.
class OutputFile {
 public:
  // `header` begins the file. Throws os::Error, which names `setting`.
  OutputFile(const char* setting, const std::string& name, std::string_view header = {});
  static OutputFile standard_error();

  // In one piece, from any thread. A full disk or a closed pipe loses it, and raises no signal.
  bool write(std::string_view bytes) const;

 private:
  explicit OutputFile(os::Fd fd) : fd_(std::move(fd)) {}

  os::Fd fd_;
};

}  // namespace metaroce::monitor
