// The setting `link`.
#pragma once

#include <memory>
#include <string>

#include "transport/link/port_group.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::engine {

// `libraries` is the provider's folder, for a caller that is not the provider. Throws link::Error.
std::unique_ptr<link::Link> make_link(const settings::Settings& settings, const link::Slot& slot,
                                      const std::string& libraries = "");

}  // namespace metaroce::engine
