#pragma once

#include "tools/command/arguments.hpp"
#include "tools/command/process.hpp"

namespace metaroce::command {

// Declares the options that `run` and `env` share.
void declare_devices(Arguments& arguments, std::vector<std::string>& interfaces);

// The variables that give a program the devices: those of `interfaces`, or else those that the settings
// choose. Throws if the settings are bad, an interface is unknown or a library is missing.
Environment device_environment(const std::vector<std::string>& interfaces);

}  // namespace metaroce::command
