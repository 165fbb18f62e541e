#include "backends/verbs/port.hpp"

#include <dirent.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace metaroce::verbs {
namespace {

constexpr char devices[] = "/sys/class/infiniband/";
constexpr std::array counter_folders{"/counters/", "/hw_counters/"};

std::vector<std::string> names_in(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  return names;
}

// Empty if the file cannot be read.
std::string word_in(const std::string& path) {
  std::array<char, 64> word{};
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  return file && std::fscanf(file.get(), "%63s", word.data()) == 1 ? word.data() : "";
}

std::string folder_of(const Port& port) {
  return devices + port.device + "/ports/" + std::to_string(port.number);
}

}  // namespace

std::optional<Port> Port::of(const metaroce_shim_device& device) {
  if (device.beneath != nullptr) return Port{device.beneath};
  for (const std::string& name : names_in(devices)) {
    if (name.starts_with("metaroce_") || name.starts_with("mroce")) continue;
    for (const std::string& number : names_in(devices + name + "/ports")) {
      Port port{name, static_cast<uint8_t>(std::strtoul(number.c_str(), nullptr, 10))};
      if (word_in(folder_of(port) + "/gid_attrs/ndevs/0") == device.interface) return port;
    }
  }
  return std::nullopt;
}

std::vector<std::string> Port::counters() const {
  std::vector<std::string> all;
  for (const char* folder : counter_folders) {
    const std::vector<std::string> names = names_in(folder_of(*this) + folder);
    all.insert(all.end(), names.begin(), names.end());
  }
  return all;
}

std::optional<uint64_t> Port::counter(const std::string& name) const {
  for (const char* folder : counter_folders) {
    const std::string value = word_in(folder_of(*this) + folder + name);
    if (!value.empty()) return std::strtoull(value.c_str(), nullptr, 10);
  }
  return std::nullopt;
}

}  // namespace metaroce::verbs
