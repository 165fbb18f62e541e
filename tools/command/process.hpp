// Where the command is, and how it becomes another program.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace metaroce::command {

using Environment = std::map<std::string, std::string>;

std::filesystem::path own_path();
// The folder that holds bin, lib and share, in a build tree and in an installation alike.
std::filesystem::path prefix();
// The provider's folder: lib, or what a distribution has in its place.
std::filesystem::path library_folder();

// The value of the colon-separated list `variable`, with `entry` first unless it is there already.
std::string with_entry(const char* variable, const std::string& entry);

// Becomes `program`, with `additions` in its environment, or returns a shell's status: 126 or 127.
int execute(std::vector<std::string> program, const Environment& additions);

}  // namespace metaroce::command
