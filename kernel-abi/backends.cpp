#include "kernel-abi/backends.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace metaroce::kernel_abi {
namespace {

// A bare name is a file in the folder `backends`, beside this library.
std::string file_of(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  Dl_info self{};
  const std::string own = dladdr(reinterpret_cast<void*>(&file_of), &self) ? self.dli_fname : "";
  return own.substr(0, own.rfind('/') + 1) + "backends/" + name + ".so";
}

Backend load(const std::string& name) {
  if (name == shim::built_in) return {};
  const std::string file = file_of(name);
  return {file, shim::load(file)};
}

bool is_taken(const Device& device) {
  const shim::Binding binding = device.binding();
  const metaroce_shim_device asked = binding.device();
  return device.backend.is_built_in() || device.backend.ops.probe(&asked) == 0;
}

Device lower_of(Device device, const Backend& backend) {
  device.backend = backend;
  device.is_beneath = true;
  device.guid[0] ^= 4;
  return device;
}

Device upper_of(Device device, const Backend& backend, const std::optional<Backend>& beneath) {
  if (beneath) device.beneath = lower_of(device, *beneath).name();
  device.backend = backend;
  return device;
}

}  // namespace

Backends::Backends(const std::vector<settings::BackendChoice>& choices) {
  for (const auto& [top, beneath] : choices) {
    try {
      choices_.push_back({load(top), beneath.empty() ? std::nullopt : std::optional(load(beneath))});
    } catch (const shim::Unusable& fault) {
      // The program is about to miss a device, and nothing else could tell it why.
      dprintf(STDERR_FILENO, "metaroce: a back end is left out: %s\n", fault.what());
    }
  }
}

const Backends::Choice* Backends::choice_for(const Device& device) {
  const auto [known, is_new] = chosen_.try_emplace({device.interface.index, device.interface.name});
  if (is_new) {
    const auto found = std::ranges::find_if(choices_, [&](const Choice& each) {
      return (!each.beneath || is_taken(lower_of(device, *each.beneath))) &&
             is_taken(upper_of(device, each.top, each.beneath));
    });
    if (found != choices_.end()) known->second = &*found;
  }
  return known->second;
}

std::vector<Device> Backends::assign(std::span<const Device> devices) {
  std::vector<Device> assigned, lower;
  for (const Device& device : devices) {
    const Choice* const choice = choice_for(device);
    if (choice == nullptr) continue;
    assigned.push_back(upper_of(device, choice->top, choice->beneath));
    if (choice->beneath) lower.push_back(lower_of(device, *choice->beneath));
  }
  assigned.insert(assigned.end(), lower.begin(), lower.end());
  return assigned;
}

}  // namespace metaroce::kernel_abi
