// Ranks hand each other plain values through files.
#pragma once

#include <filesystem>
#include <fstream>
#include <thread>

namespace metaroce::test {

template <typename Value>
void publish(const std::filesystem::path& path, const Value& value) {
  std::ofstream(path).write(reinterpret_cast<const char*>(&value), sizeof value);
}

// Waits until all of it is there.
template <typename Value>
Value await(const std::filesystem::path& path) {
  Value value{};
  while (!std::ifstream(path).read(reinterpret_cast<char*>(&value), sizeof value)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return value;
}

}  // namespace metaroce::test
