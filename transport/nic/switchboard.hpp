// The endpoints behind one slot of the port: gives each its packets, its turns and its timer.
// It knows nothing of threads. Its worker's lock covers all of it.
#pragma once

#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "transport/monitor/monitor.hpp"
#include "transport/nic/qp_numbers.hpp"
#include "transport/nic/rate_meter.hpp"
#include "transport/nic/scheduler.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::nic {

struct Intake {
  size_t packets = 0;
  size_t bytes = 0;
};

class Switchboard final : private core::Output {
 public:
  Switchboard(const settings::Settings& settings, link::PortGroup& group, const link::Slot& slot);

  // Whether all that are not in use are in quarantine, so that `free_number` would throw os::Error.
  bool must_wait_for_number();
  uint32_t free_number();
  void add(uint32_t number, Endpoint& endpoint);
  void remove(uint32_t number);
  Endpoint* find(uint32_t number) const;
  bool bind_service(uint32_t service, Endpoint& endpoint);
  void unbind_service(uint32_t service, const Endpoint& endpoint);

  // Something has happened to an endpoint that `settle` must follow up.
  void touch(Endpoint& endpoint) {
    if (!std::exchange(endpoint.books.is_touched, true)) touched_.push_back(&endpoint);
  }
  bool is_settled() const { return touched_.empty(); }

  // Takes in what has arrived.
  Intake receive();
  void expire(Time now);
  // Sends the acks and repairs of every endpoint that was touched, and puts it in line if it has more.
  void settle(Time now);
  // Gives the next endpoint in line its turn. False: there is none.
  bool give_turn(Time now);
  void flush() { link_->flush(); }

  bool has_turns() const { return !scheduler_.is_idle(); }
  // Of the endpoint that was served last.
  bool awaits_answer() const { return awaits_answer_; }
  Time deadline() const { return timers_.empty() ? core::never : timers_.begin()->first; }

  void set_ports(std::shared_ptr<const Ports> ports);
  const Ports& ports() const { return *ports_; }
  Scheduler& scheduler() { return scheduler_; }
  core::Nic& nic() { return nic_; }
  link::Link& link() const { return *link_; }
  const monitor::Log& log() const { return monitor_.log(); }
  unsigned slot() const { return slot_; }
  const std::unordered_map<uint32_t, Endpoint*>& endpoints() const { return endpoints_; }
  // Of packets that belong to no endpoint.
  core::Counters& counters() { return counters_; }
  void add_figures(monitor::Report& report) const;
  // For an endpoint that is about to be removed.
  void remember(const Endpoint& endpoint) noexcept;

 private:
  std::span<std::byte> reserve(const wire::Route& route, size_t size) override {
    return link_->reserve(route, size);
  }
  void commit() override { link_->commit(); }

  void dispatch(wire::Bytes bytes, const wire::Route& route, Time now);
  void dispatch_stray(wire::Bytes bytes, const wire::Packet& packet, const wire::Route& route);
  void serve(Endpoint& endpoint, Time now, uint32_t budget);
  void set_timer(Endpoint& endpoint, Time time);

  const settings::Settings& settings_;
  link::PortGroup& group_;
  monitor::Monitor& monitor_;
  const unsigned slot_;
  QpNumbers numbers_;
  std::unique_ptr<link::Link> link_;
  std::shared_ptr<const Ports> ports_;
  core::Nic nic_;
  core::Counters counters_;
  std::map<std::string, core::Counters> removed_;  // Of endpoints that are gone, by interface.
  RateMeter meter_;
  Scheduler scheduler_;

  std::unordered_map<uint32_t, Endpoint*> endpoints_;
  std::unordered_map<uint32_t, Endpoint*> services_;
  std::set<std::pair<Time, Endpoint*>> timers_;  // One for every endpoint, so that none is ever allocated.
  std::vector<Endpoint*> touched_;
  bool awaits_answer_ = false;
  std::pair<uint32_t, Endpoint*> latest_;  // Within one `receive`: most packets go where the last one went.
};

}  // namespace metaroce::nic
