#include "transport/engine/engine.hpp"

#include <endian.h>

#include <utility>

namespace metaroce::engine {
namespace {

constexpr uint32_t no_qp = 0x7FFFFFFF;

uint32_t qp_of(const Inlet& inlet, wire::Bytes packet) {
  uint32_t qp = 0;
  if (packet.size() < inlet.format.qp_offset + sizeof qp) return no_qp;
  std::memcpy(&qp, &packet[inlet.format.qp_offset], sizeof qp);
  return be32toh(qp) & inlet.format.qp_mask;
}

}  // namespace

void Engine::add(uint32_t number, Endpoint& endpoint) {
  endpoint.number_ = number;
  const auto timer = timers_.emplace(endpoint.timer_, &endpoint).first;
  try {
    endpoints_[number] = &endpoint;
  } catch (...) {
    timers_.erase(timer);
    throw;
  }
}

void Engine::remove(Endpoint& endpoint) {
  endpoints_.erase(endpoint.number_);
  scheduler_.leave(endpoint);
  timers_.erase({endpoint.timer_, &endpoint});
  touched_.remove(endpoint.touched_);
}

Endpoint* Engine::find(uint32_t number) const {
  const auto& table = wire::is_service(number) ? services_ : endpoints_;
  const auto found = table.find(number);
  return found != table.end() ? found->second : nullptr;
}

// A batch may hold packets for several QPs, and even for several processes.
void Engine::receive(const Inlet& inlet, const link::Batch& batch, Time now) {
  const size_t longest = protection::Protection::max_packets * batch.stride;
  for (link::Batch rest = batch; !rest.bytes.empty();) {
    const uint32_t qp = qp_of(inlet, rest.at(0));
    size_t size = batch.stride;
    while (size < std::min(rest.bytes.size(), longest) && qp_of(inlet, rest.at(size)) == qp)
      size += batch.stride;
    link::Batch run = rest;
    run.bytes = rest.bytes.first(std::min(size, rest.bytes.size()));
    rest.bytes = rest.bytes.subspan(run.bytes.size());
    if (find(qp) != nullptr || !inlet.strays.pass_on(run)) open(inlet, run, now);
  }
}

// Where protection hides the QP, only the opened packets show it.
void Engine::open(const Inlet& inlet, const link::Batch& run, Time now) {
  for (auto packets = inlet.port.protection().open(run, counters_); !packets.empty();) {
    const uint32_t qp = qp_of(inlet, packets.front());
    size_t count = 1;
    while (count < packets.size() && qp_of(inlet, packets[count]) == qp) ++count;
    deliver(inlet, qp, {packets.first(count), run.route, run.waited}, now);
    packets = packets.subspan(count);
  }
}

void Engine::deliver(const Inlet& inlet, uint32_t qp, const core::Arrival& arrival, Time now) {
  Endpoint* const endpoint = find(qp);
  core::Transport* const transport = endpoint == nullptr ? nullptr
                                     : &inlet == second_ ? endpoint->second_transport()
                                                         : &endpoint->transport();
  if (transport == nullptr) return inlet.strays.answer(arrival, inlet.port);
  touch(*endpoint);
  if (!transport->receive(arrival, now, inlet.port)) return;
  if (std::exchange(endpoint->counted_in_, census_number_) != census_number_) ++census_.senders;
  census_.interfaces |= uint64_t{1} << arrival.route.path.interface % 64;
}

void Engine::restart_census() {
  census_ = {};
  ++census_number_;
}

void Engine::set_timer(Endpoint& endpoint, Time time) {
  auto node = timers_.extract({std::exchange(endpoint.timer_, time), &endpoint});
  node.value().first = time;
  timers_.insert(std::move(node));
}

void Engine::expire(Time horizon, Time now) {
  while (first_timer() <= horizon) {
    Endpoint& endpoint = *timers_.begin()->second;
    set_timer(endpoint, core::never);
    touch(endpoint);
    // The deadline may have moved since the timer was set.
    if (endpoint.transport().demand().deadline > horizon) continue;
    endpoint.transport().expire(now);
    scheduler_.update(endpoint, endpoint.transport().demand(), now);
  }
}

void Engine::serve(Endpoint& endpoint, Time now, core::Allowance allowance) {
  core::Transport& transport = endpoint.transport();
  allowance.is_contended = Scheduler::is_contended(endpoint);
  transport.serve(now, port_, allowance);
  // The packets should not wait for the accounting.
  if (allowance.packets != 0 || touched_.size() == 1) flush();
  endpoint.served();
  const core::Demand demand = transport.demand();
  holds_ack_ = demand.holds_ack;
  scheduler_.update(endpoint, demand, now);
  // A deadline mostly moves later, and then the timer is left to go off for nothing.
  if (demand.deadline < endpoint.timer_) set_timer(endpoint, demand.deadline);
}

void Engine::settle(Time now) {
  port_.serve_protection(now, counters_);
  while (Endpoint* const endpoint = touched_.front()) {
    serve(*endpoint, now, {0, Scheduler::may_repair(*endpoint)});
    touched_.remove(endpoint->touched_);
  }
}

bool Engine::give_turn(Time now) {
  Endpoint* const endpoint = scheduler_.next();
  if (endpoint == nullptr) return false;
  try {
    serve(*endpoint, now, {turn_, true});
  } catch (...) {
    touch(*endpoint);
    throw;
  }
  return true;
}

}  // namespace metaroce::engine
