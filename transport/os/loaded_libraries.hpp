#pragma once

#include <link.h>

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace metaroce::os {

// The files of the process's libraries whose names start so, in the order of loading. A Python wheel adds a
// hash to the name of each library that it brings.
inline std::vector<std::string> loaded_libraries(std::string_view prefix) {
  struct Search {
    std::string_view prefix;
    std::vector<std::string> files;
  } search{prefix};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* argument) {
        auto& [wanted, files] = *static_cast<Search*>(argument);
        if (std::string_view(basename(object->dlpi_name)).starts_with(wanted))
          files.emplace_back(object->dlpi_name);
        return 0;
      },
      &search);
  return search.files;
}

}  // namespace metaroce::os
