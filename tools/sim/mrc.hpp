// MRC on the hosts of a fabric.
#pragma once

#include "tools/sim/channel.hpp"
#include "tools/sim/host.hpp"
#include "tools/sim/program.hpp"
#include "transport/mrc/connection.hpp"

namespace metaroce::sim {

class MrcCluster final : public Transport {
 public:
  explicit MrcCluster(Fabric& fabric, HostOptions options = {});

  // For the QPs that are made from now on.
  core::Profile profile;
  core::Attributes attributes;
  mrc::Terms terms{.peer = mrc::Terms::Peer::ours};
  uint32_t mtu = 4096;
  mrc::Psn first_psn;

  Fabric& fabric;
  std::deque<Host> hosts;

  std::unique_ptr<Channel> open(uint32_t from, uint32_t to) override;
  // Of the QPs that are gone.
  core::Counters counters() const;
  double resent_share() const override;
};

// One end of a QP. Both ends are made first, and then connected.
class MrcQp final : private engine::Endpoint, private mrc::Owner {
 public:
  MrcQp(MrcCluster& cluster, uint32_t host, core::TagHost& program);
  MrcQp(const MrcQp&) = delete;
  MrcQp& operator=(const MrcQp&) = delete;
  ~MrcQp() { host_.remove(*this, counters); }

  void connect(const MrcQp& peer);
  void post_write(const core::SendWork& work);
  void post_receive(uint64_t id);
  // Packets that have not come through the fabric.
  void receive(const core::Arrival& arrival, core::Output& output);

  uint32_t number() const { return number_; }
  mrc::Connection& connection() { return *connection_; }

  core::Counters counters;

 private:
  core::Transport& transport() override { return *connection_; }
  std::optional<uint64_t> take_receive() override;
  bool admits(const wire::Address& source) override { return Fabric::host_of(source) == peer_host_; }
  void doubt_life() override {}

  MrcCluster& cluster_;
  Host& host_;
  core::TagHost& program_;
  const core::Profile profile_ = cluster_.profile;
  const core::Attributes attributes_ = cluster_.attributes;
  const uint32_t number_ = host_.take_number();
  uint32_t peer_host_ = 0;
  std::deque<uint64_t> receives_;
  std::optional<mrc::Connection> connection_;
};

}  // namespace metaroce::sim
