#include "transport/nic/mrc_port.hpp"

#include <thread>

#include "transport/link/faults.hpp"
#include "transport/link/srv6/srv6_link.hpp"
#include "transport/link/udp/trimmed_link.hpp"
#include "transport/link/udp/udp_link.hpp"
#include "transport/mrc/connection.hpp"

namespace metaroce::nic {
namespace {

// A QP has one number for both ports, and its top byte steers on both. A process that is ending may still
// hold the slot here for a moment.
link::Slot claim(link::PortGroup& group, unsigned index) {
  for (int tries = 0; tries < 100; ++tries) {
    if (const auto slot = group.claim(index + 1, index); slot && slot->index == index) return *slot;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  throw os::Error(EBUSY, "a process with another udp_port uses MRC's port " + std::to_string(group.port()) +
                             "; give each udp_port an `mrc_port` of its own");
}

}  // namespace

std::unique_ptr<link::PortGroup> join_mrc_port(const settings::Settings& settings) {
  if (!settings.uses_mrc()) return nullptr;
  try {
    return std::make_unique<link::PortGroup>(settings.mrc_port);
  } catch (const os::Error& error) {
    if (error.code != EADDRINUSE) throw;
    throw os::Error(EADDRINUSE,
                    "MRC needs UDP port " + std::to_string(settings.mrc_port) +
                        ", which Soft-RoCE, a RoCE NIC's driver, another program or another user has; "
                        "free it, or set another `mrc_port` on all hosts");
  }
}

MrcPort::MrcPort(const settings::Settings& settings, link::PortGroup& group, unsigned slot,
                 const monitor::Monitor& monitor, core::Counters& counters)
    : settings_(settings),
      counters_(counters),
      slot_(claim(group, slot)),
      trimming_{.dscp = static_cast<uint8_t>(settings.mrc_trimmed_dscp),
                .last_hop_dscp = static_cast<uint8_t>(settings.mrc_last_hop_dscp)},
      link_(monitor.tap(link::with_faults(make_link(), settings.inject), group.port())),
      icrc_(*link_, {group.port(), !settings.mrc_strict, {trimming_.dscp, trimming_.last_hop_dscp}}) {}

std::unique_ptr<link::Link> MrcPort::make_link() {
  const uint16_t port = slot_.group->port();
  std::unique_ptr<link::Link> link = std::make_unique<link::UdpLink>(
      slot_, port, settings_.source_ports,
      settings_.mrc_strict ? link::Headers::no_checksums : link::Headers::known_ids);
  link::show_flow_labels(slot_.socket);
  descriptors_.push_back(link->descriptor());
  // An end that cannot see trimmed packets takes it that its peers cannot either.
  if (os::Fd socket = settings_.mrc_trimming ? link::open_trimmed_socket(port, slot_.index) : os::Fd()) {
    trimming_.is_used = true;
    descriptors_.push_back(socket.get());
    link = std::make_unique<link::TrimmedLink>(std::move(link), std::move(socket), port);
  }
  if (settings_.mrc_paths.empty()) return link;
  auto routed = std::make_unique<link::Srv6Link>(std::move(link), link::Srv6Paths(settings_.mrc_paths), port,
                                                 slot_.index);
  descriptors_.push_back(routed->side_descriptor());
  return routed;
}

void MrcPort::answer(const core::Arrival& arrival, core::Output& output) {
  mrc::answer_strangers(arrival, settings_.profile, counters_, output);
}

}  // namespace metaroce::nic
