// The link and the protection that the settings ask for.
#pragma once

#include <memory>
#include <string>

#include "transport/link/udp/port_group.hpp"
#include "transport/monitor/monitor.hpp"
#include "transport/protection/protection.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::nic {

// `libraries` is the provider's folder, for a caller that is not the provider. Throws os::Error.
std::unique_ptr<link::Link> make_link(const settings::Settings& settings, const link::Slot& slot,
                                      const std::string& libraries = "");

std::unique_ptr<protection::Protection> make_protection(const settings::Settings& settings,
                                                        const link::Slot& slot,
                                                        const monitor::Monitor* monitor,
                                                        const std::string& libraries = "");
// What that adds to a packet.
uint32_t protection_size(const settings::Settings& settings);

}  // namespace metaroce::nic
