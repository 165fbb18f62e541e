// MetaRoCE on every host of a fabric, for runs that are only timed.
#pragma once

#include "tools/sim/channel.hpp"
#include "tools/sim/host.hpp"
#include "tools/sim/program.hpp"

namespace metaroce::sim {

class Cluster final : public Transport {
 public:
  Cluster(Fabric& fabric, const HostOptions& options);

  // For the QPs that are made from now on.
  core::Profile profile;
  protocol::Attributes attributes;
  const metaroce_cc* controller = nullptr;
  uint32_t mtu = 4096;
  bool has_relaxed_memory = true;

  Fabric& fabric;
  std::deque<Host> hosts;

  std::unique_ptr<Channel> open(uint32_t from, uint32_t to) override;
  core::Counters counters() const;
  double resent_share() const override;
};

// Both ends of a QP.
class Pair final : public Channel {
 public:
  Pair(Cluster& cluster, uint32_t from, uint32_t to);
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair() override;

  void write(uint32_t bytes) override { post(core::Operation::write, bytes); }
  void post(core::Operation operation, uint32_t bytes);

  protocol::Connection& requester;
  protocol::Connection& responder;

 private:
  Host& from_;
  Host& to_;
  BlankProgram program_;
};

}  // namespace metaroce::sim
