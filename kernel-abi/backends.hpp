// Which back end drives each interface.
#pragma once

#include <map>

#include "kernel-abi/devices.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::kernel_abi {

class Backends {
 public:
  // Loads them. One that cannot be used is left out, with a line on stderr.
  explicit Backends(const std::vector<settings::BackendChoice>& choices);

  // Gives each device to the first back end that takes its interface, and drops those that none takes.
  // The devices that others are stacked on come last.
  std::vector<Device> assign(std::span<const Device> devices);

 private:
  struct Choice {
    Backend top;
    std::optional<Backend> beneath;
  };

  const Choice* choice_for(const Device& device);

  std::vector<Choice> choices_;
  std::map<std::pair<int, std::string>, const Choice*> chosen_;  // By the interface's index and name.
};

}  // namespace metaroce::kernel_abi
