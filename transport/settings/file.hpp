// The settings file: where it is, and what it says.
#pragma once

#include <string>
#include <vector>

#include "transport/settings/values.hpp"

namespace metaroce::settings {

struct Assignment {
  std::string key;
  Written value;
  std::string origin;
};

struct Section {
  std::string name;
  std::string origin;
  std::vector<Assignment> assignments;  // In the order of the file.
};

struct File {
  std::string path;  // Empty if there is no file.
  Section top;
  std::vector<Section> profiles;
};

// Throws Error.
File read_file();

}  // namespace metaroce::settings
