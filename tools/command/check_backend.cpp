#include <stdexcept>

#include "tools/command/environment.hpp"
#include "tools/command/subcommands.hpp"

namespace metaroce::command {

int check_backend(Arguments& arguments) {
  std::vector<std::string> interfaces;
  std::string only;
  arguments.option("--dev", interfaces, "Test this interface's device, not the first");
  arguments.option("--only", only, "Run only the checks whose name holds this");
  arguments.parse();
  const std::filesystem::path program = prefix() / "libexec/metaroce/check-backend";
  if (!exists(program))
    throw std::runtime_error("check-backend is not installed; its package is metaroce-tools");
  return execute({program, only}, device_environment(interfaces));
}

}  // namespace metaroce::command
