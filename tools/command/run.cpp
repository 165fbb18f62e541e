#include <cstdlib>

#include "tools/command/environment.hpp"
#include "tools/command/subcommands.hpp"

namespace metaroce::command {

int run(Arguments& arguments) {
  std::vector<std::string> interfaces;
  bool debug = false;
  declare_devices(arguments, interfaces);
  arguments.flag("--debug", debug, "Outlast any pause of the peer, and print the cause of each failure");
  const std::vector<std::string> program = arguments.parse_until_program();
  if (debug) setenv("METAROCE_DEBUG", "true", 1);
  return execute(program, device_environment(interfaces));
}

}  // namespace metaroce::command
