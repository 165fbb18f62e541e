#include "tools/command/process.hpp"
#include "tools/command/subcommands.hpp"

namespace metaroce::command {

int python(Arguments& arguments) {
  std::vector<std::string> program{METAROCE_PYTHON, "-m", "metaroce", arguments.subcommand()};
  program.insert(program.end(), arguments.words().begin(), arguments.words().end());
  return execute(program, {{"PYTHONPATH", with_entry("PYTHONPATH", prefix() / "share/metaroce/python")},
                           {"PYTHONSAFEPATH", "1"},  // Or a folder named metaroce here would be taken for it.
                           {"METAROCE_COMMAND", own_path()}});
}

}  // namespace metaroce::command
