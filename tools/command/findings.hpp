// What `stat` and `doctor` conclude.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tools/command/figures.hpp"

namespace metaroce::command {

struct Finding {
  enum class Level : uint8_t { ok, warning, fault };

  Level level;
  std::string subject;
  std::string text;
  std::string cure;
};
using Findings = std::vector<Finding>;

const char* name_of(Finding::Level level);
std::string to_lines(std::span<const Finding> findings);

// What the counters say is wrong.
Findings examine(const Figures& figures);

}  // namespace metaroce::command
