// A shard's share of MRC's UDP port: the slot with the same index as its own, a link, and the iCRC.
#pragma once

#include "transport/engine/engine.hpp"
#include "transport/link/udp/port_group.hpp"
#include "transport/monitor/monitor.hpp"
#include "transport/mrc/context.hpp"
#include "transport/protection/icrc.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::nic {

// Null unless the settings ask for MRC. Throws os::Error.
std::unique_ptr<link::PortGroup> join_mrc_port(const settings::Settings& settings);

class MrcPort final : private engine::Strays {
 public:
  // `counters` are for packets that belong to no QP. Throws os::Error.
  MrcPort(const settings::Settings& settings, link::PortGroup& group, unsigned slot,
          const monitor::Monitor& monitor, core::Counters& counters);

  const engine::Inlet& inlet() const { return inlet_; }
  core::Output& output() { return port_; }
  link::Link& link() const { return *link_; }
  // One of these is readable when the link has packets.
  const std::vector<int>& descriptors() const { return descriptors_; }
  const mrc::Trimming& trimming() const { return trimming_; }

 private:
  std::unique_ptr<link::Link> make_link();
  bool pass_on(const link::Batch& packets) override { return link::pass_on(slot_, *link_, packets); }
  void answer(const core::Arrival& arrival, core::Output& output) override;

  const settings::Settings& settings_;
  core::Counters& counters_;
  const link::Slot slot_;
  mrc::Trimming trimming_;
  std::vector<int> descriptors_;
  const std::unique_ptr<link::Link> link_;
  protection::Icrc icrc_;
  engine::Port port_{icrc_, icrc_};
  const engine::Inlet inlet_{mrc::format, port_, *this};
};

}  // namespace metaroce::nic
