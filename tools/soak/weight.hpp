#pragma once

#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <ostream>

namespace metaroce::soak {

// What the process holds, as the members of a JSON object. The heap counts the bytes in use, so it shows a
// leak long before the resident set does.
inline void print_weight(std::ostream& out) {
  const auto entries = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  const struct mallinfo2 heap = mallinfo2();
  long size = 0, resident = 0, of_files = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> of_files;
  out << "\"heap\": " << heap.uordblks + heap.hblkhd
      << ", \"resident\": " << (resident - of_files) * sysconf(_SC_PAGESIZE)
      << ", \"descriptors\": " << entries("/proc/self/fd") << ", \"threads\": " << entries("/proc/self/task");
}

}  // namespace metaroce::soak
