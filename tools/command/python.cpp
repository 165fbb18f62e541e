#include <stdexcept>

#include "tools/command/process.hpp"
#include "tools/command/subcommands.hpp"

namespace metaroce::command {

int python(Arguments& arguments) {
  const std::filesystem::path packages = prefix() / "share/metaroce/python";
  if (!exists(packages / "metaroce/__main__.py")) {
    throw std::runtime_error(arguments.subcommand() + " is not installed; its package is metaroce-tools");
  }
  std::vector<std::string> program{METAROCE_PYTHON, "-m", "metaroce", arguments.subcommand()};
  program.insert(program.end(), arguments.words().begin(), arguments.words().end());
  return execute(program, {{"PYTHONPATH", with_entry("PYTHONPATH", packages)},
                           {"PYTHONSAFEPATH", "1"},  // Or a folder named metaroce here would be taken for it.
                           {"METAROCE_COMMAND", own_path()}});
}

}  // namespace metaroce::command
