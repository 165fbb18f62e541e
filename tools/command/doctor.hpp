// The checks of `metaroce doctor`.
#pragma once

#include <span>

#include "tools/command/findings.hpp"
#include "transport/nic/links.hpp"
#include "transport/nic/ports.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::command {

inline uint32_t path_mtu_of(const netdev::Interface& interface, const settings::Settings& settings) {
  return nic::bytes_of(nic::active_mtu(interface, nic::protection_size(settings)));
}
// The usual MTU of a link that carries it.
constexpr uint32_t link_mtu_for(uint32_t path_mtu) { return path_mtu > 1024 ? 9000 : 1500; }

// Each adds at least one finding, unless there is nothing to check.
void check_verbs(Findings& findings);
void check_limits(const settings::Settings& settings, Findings& findings);
void check_interface(const netdev::Interface& interface, const settings::Settings& settings,
                     Findings& findings);
void check_planes(const settings::Settings& settings, std::span<const netdev::Interface> interfaces,
                  Findings& findings);

// These add a finding only if something is amiss.
void check_connection_tracking(const wire::Address& local, uint16_t port, Findings& findings);
void check_address_translation(const std::string& subject, const wire::Path& path, Findings& findings);
// For a path on which no echo is answered. None: the far host says nothing at all.
std::optional<Finding> explain_silence(const std::string& subject, const wire::Path& path, uint16_t port);

}  // namespace metaroce::command
