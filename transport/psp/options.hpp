// What the NIC knows of PSP. The rest is a module, so that GnuTLS is loaded only when there is a key.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "transport/protection/protection.hpp"

namespace metaroce::psp {

// The header and the ICV.
constexpr size_t overhead = 32;

struct Options {
  std::string key_file;
  unsigned slot = 0;
  core::Duration key_lifetime = std::chrono::hours(1);
  std::function<void(const std::string& line)> log = [](const std::string&) {};
  std::function<void(const std::string& line)> key_log;  // May be empty.
};

struct Module {
  const char* version;
  // Throws os::Error.
  std::unique_ptr<protection::Protection> (*make)(const Options& options);
};

}  // namespace metaroce::psp
