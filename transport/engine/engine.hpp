// Gives each QP its packets, its turns and its timer. It knows no protocol, and has no clock, socket or
// thread: the NIC and the simulator hand it the time and a link.
#pragma once

#include <set>
#include <unordered_map>

#include "transport/engine/port.hpp"
#include "transport/engine/scheduler.hpp"

namespace metaroce::engine {

// Who takes the packets for QPs that the engine does not have.
class Strays {
 public:
  // They are still sealed, and all for one QP. True: they belong to another engine, and have been sent there.
  virtual bool pass_on(const link::Batch& packets) = 0;
  virtual void answer(const core::Arrival& arrival, core::Output& output) = 0;

 protected:
  ~Strays() = default;
};

// One protocol's way in and out.
struct Inlet {
  core::Format format;
  Port& port;
  Strays& strays;
};

// The peers that have said that they have more to send (§6.3.1).
struct Census {
  uint32_t senders = 0;
  uint64_t interfaces = 0;  // A bit for the low six bits of each one's index.
};

class Engine {
 public:
  // `turn`: the new packets that one QP sends before the next may.
  Engine(const core::Format& format, Port& port, Strays& strays, uint32_t turn)
      : first_{format, port, strays}, turn_(turn) {}

  // For QPs that speak a second protocol too. It must outlast the engine's use.
  void set_second_inlet(const Inlet& inlet) { second_ = &inlet; }

  void add(uint32_t number, Endpoint& endpoint);
  void remove(Endpoint& endpoint);
  // A service is a second number for an endpoint, and must go before it. False: it is taken.
  bool add_service(uint32_t service, Endpoint& endpoint) {
    return services_.try_emplace(service, &endpoint).second;
  }
  void remove_service(uint32_t service) { services_.erase(service); }
  Endpoint* find(uint32_t number) const;
  const std::unordered_map<uint32_t, Endpoint*>& endpoints() const { return endpoints_; }
  Scheduler& scheduler() { return scheduler_; }

  // Something has happened to an endpoint that `settle` must follow up.
  void touch(Endpoint& endpoint) { touched_.push(endpoint.touched_); }
  void receive(const link::Batch& batch, Time now) { receive(first_, batch, now); }
  void receive(const Inlet& inlet, const link::Batch& batch, Time now);
  void flush() {
    port_.flush();
    if (second_ != nullptr) second_->port.flush();
  }
  // Runs the timers that were due by `horizon`.
  void expire(Time horizon, Time now);
  // Sends the acks and repairs of every endpoint that was touched, and puts it in line if it has more.
  void settle(Time now);
  // Gives the next endpoint in line its turn. False: there is none.
  bool give_turn(Time now);

  bool is_settled() const { return touched_.empty() && port_.protection().deadline() != Time{}; }
  bool has_turns() const { return !scheduler_.is_idle(); }
  Time deadline() const { return std::min(first_timer(), port_.protection().deadline()); }
  // Whether the endpoint that was served last keeps an ack for its program's answer.
  bool holds_ack() const { return holds_ack_; }

  // Since the last `restart_census`.
  const Census& census() const { return census_; }
  void restart_census();
  // Of packets that belong to no endpoint.
  core::Counters& counters() { return counters_; }
  const core::Counters& counters() const { return counters_; }

 private:
  Time first_timer() const { return timers_.empty() ? core::never : timers_.begin()->first; }
  void open(const Inlet& inlet, const link::Batch& run, Time now);
  void deliver(const Inlet& inlet, uint32_t qp, const core::Arrival& arrival, Time now);
  void serve(Endpoint& endpoint, Time now, core::Allowance allowance);
  void set_timer(Endpoint& endpoint, Time time);

  // By number too, so that a simulation repeats itself.
  struct Sooner {
    bool operator()(const std::pair<Time, Endpoint*>& one, const std::pair<Time, Endpoint*>& other) const {
      return one.first != other.first ? one.first < other.first : one.second->number_ < other.second->number_;
    }
  };

  const Inlet first_;
  const Inlet* second_ = nullptr;
  Port& port_ = first_.port;
  const uint32_t turn_;
  Scheduler scheduler_;
  std::unordered_map<uint32_t, Endpoint*> endpoints_;
  std::unordered_map<uint32_t, Endpoint*> services_;
  std::set<std::pair<Time, Endpoint*>, Sooner>
      timers_;  // One for every endpoint, so that none is ever allocated.
  Queue<Endpoint> touched_;
  bool holds_ack_ = false;
  Census census_;
  uint32_t census_number_ = 1;
  core::Counters counters_;
};

}  // namespace metaroce::engine
