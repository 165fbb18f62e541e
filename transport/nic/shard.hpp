// One slot of the port, with its link, its engine and its QP numbers. It knows nothing of threads: its
// worker's lock covers all of it.
#pragma once

#include <map>

#include "transport/engine/engine.hpp"
#include "transport/monitor/monitor.hpp"
#include "transport/nic/endpoint.hpp"
#include "transport/nic/mrc_port.hpp"
#include "transport/nic/qp_numbers.hpp"
#include "transport/nic/rate_meter.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::nic {

struct Intake {
  size_t packets = 0;
  size_t bytes = 0;
  Duration waited{0};  // By the last of them, on this host.
};

class Shard final : private engine::Strays {
 public:
  // `mrc` is the group of MRC's port, if that is used.
  Shard(const settings::Settings& settings, const link::Slot& slot, link::PortGroup* mrc);

  // Whether all that are not in use are in quarantine, so that `free_number` would throw os::Error.
  bool must_wait_for_number();
  uint32_t free_number();
  void add(uint32_t number, Endpoint& endpoint);
  void remove(uint32_t number);
  Endpoint* find(uint32_t number) const { return static_cast<Endpoint*>(engine_.find(number)); }
  void for_each(auto use) const {
    for (const auto& [number, endpoint] : engine_.endpoints()) use(*static_cast<Endpoint*>(endpoint));
  }
  bool bind_service(uint32_t service, Endpoint& endpoint);
  void unbind_service(uint32_t service, const Endpoint& endpoint);

  void touch(Endpoint& endpoint) { engine_.touch(endpoint); }
  // Takes in what has arrived, if anything, and then moves `time` on.
  Intake receive(Time& time);
  // The one call that needs no lock.
  void refresh_keys() { protection_->refresh(now()); }
  void flush() { engine_.flush(); }
  // As for Link, of all the links.
  std::vector<int> descriptors() const;
  bool trim();

  void set_ports(std::shared_ptr<const Ports> ports);
  const Ports& ports() const { return *ports_; }
  engine::Engine& engine() { return engine_; }
  core::Nic& nic() { return nic_; }
  link::Link& link() const { return *link_; }
  MrcPort* mrc() const { return mrc_.get(); }
  const monitor::Log& log() const { return monitor_.log(); }
  unsigned slot() const { return slot_.index; }

  void add_figures(monitor::Report& report) const;
  // For an endpoint that is about to be removed.
  void remember(const Endpoint& endpoint) noexcept;

 private:
  Intake receive_metaroce(Time& time);
  void receive_mrc(Intake& intake, Time& time);
  bool pass_on(const link::Batch& packets) override { return link::pass_on(slot_, *link_, packets); }
  void answer(const core::Arrival& arrival, core::Output& output) override;

  const settings::Settings& settings_;
  monitor::Monitor& monitor_;
  const link::Slot slot_;
  QpNumbers numbers_;
  const std::unique_ptr<link::Link> link_;
  const std::unique_ptr<protection::Protection> protection_;
  engine::Port port_;
  core::Nic nic_;
  engine::Engine engine_;
  const std::unique_ptr<MrcPort> mrc_;
  std::shared_ptr<const Ports> ports_;
  std::multimap<const Endpoint*, uint32_t> services_;
  std::map<std::string, core::Counters> removed_;  // Of endpoints that are gone, by interface.
  RateMeter meter_;
  Time complained_at_;
};

}  // namespace metaroce::nic
