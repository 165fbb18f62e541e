#include <fmt/core.h>

#include "tools/command/subcommands.hpp"
#include "transport/psp/key_file.hpp"

namespace metaroce::command {

int keygen(Arguments& arguments) {
  std::string file;
  arguments.option("file", file, "The new file, which only its owner can read");
  arguments.parse();
  psp::create_key_file(file);
  fmt::print("Copy {} to each host with `scp -p`, and name it in METAROCE_KEY_FILE.\n", file);
  return 0;
}

}  // namespace metaroce::command
