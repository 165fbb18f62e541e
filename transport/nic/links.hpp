// The setting `link`.
#pragma once

#include <memory>
#include <string>

#include "transport/link/udp/port_group.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::nic {

// `libraries` is the provider's folder, for a caller that is not the provider. Throws os::Error.
std::unique_ptr<link::Link> make_link(const settings::Settings& settings, const link::Slot& slot,
                                      const std::string& libraries = "");

}  // namespace metaroce::nic
