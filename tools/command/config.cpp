#include <fmt/core.h>

#include "tools/command/json.hpp"
#include "tools/command/subcommands.hpp"

namespace metaroce::command {

int config(Arguments& arguments) {
  bool json = false;
  bool defaults = false;
  arguments.flag("--json", json, "Print JSON");
  arguments.flag("--defaults", defaults, "Ignore the file and the environment");
  arguments.parse();

  const settings::Explanation explanation = defaults ? settings::explain_defaults() : settings::explain();
  if (json) {
    fmt::print("{}\n", to_json(explanation));
    return 0;
  }
  if (!defaults) fmt::print("# File: {}\n", explanation.file.empty() ? "none" : explanation.file);
  std::string profile;
  for (const auto& line : explanation.lines) {
    if (line.profile != profile) fmt::print("\n[profile.{}]\n", to_json(settings::Value(line.profile)));
    profile = line.profile;
    fmt::print("{:39} # {}\n", line.key + " = " + to_json(line.value), line.origin);
  }
  return 0;
}

}  // namespace metaroce::command
