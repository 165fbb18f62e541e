#include "tools/command/process.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace metaroce::command {

std::filesystem::path own_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::filesystem::path prefix() { return own_path().parent_path().parent_path(); }

std::filesystem::path library_folder() { return prefix() / METAROCE_LIBDIR; }

std::string with_entry(const char* variable, const std::string& entry) {
  const char* const list = std::getenv(variable);
  if (!list || !*list) return entry;
  const bool present = fmt::format(":{}:", list).find(fmt::format(":{}:", entry)) != std::string::npos;
  return present ? list : fmt::format("{}:{}", entry, list);
}

int execute(std::vector<std::string> program, const Environment& additions) {
  for (const auto& [name, value] : additions) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words(program.size() + 1);
  for (size_t i = 0; i < program.size(); ++i) words[i] = program[i].data();
  execvp(words[0], words.data());
  const int error = errno;
  fmt::print(stderr, "metaroce: cannot run '{}': {}\n", program[0], std::strerror(error));
  return error == ENOENT ? 127 : 126;
}

}  // namespace metaroce::command
