#include "transport/engine/scheduler.hpp"

#include <algorithm>
#include <utility>

namespace metaroce::engine {
namespace {

// The budget, for each of these that the round trip lasts.
constexpr uint64_t budget_bytes = 1 << 20;
constexpr Duration budget_time = std::chrono::microseconds(500);
// However short a packet is, it takes about this much of the receiver's socket buffer and time.
constexpr uint64_t packet_cost = 1024;
// This many QPs spread their traffic over the paths, even with one flow each.
constexpr uint32_t crowd = 64;

bool is_retrying(const Lane& lane) { return &lane == &lane.destination.retrying; }

// It opens by degrees, because the first round trips are often slow for reasons other than distance. The
// queue that they let in would then hide the true one.
uint64_t budget(const Lane& lane) {
  const Destination& destination = lane.destination;
  if (destination.distance.is_measuring()) return budget_bytes / 8;
  const uint64_t for_distance = budget_bytes * (destination.distance.round_trip() / budget_time);
  const uint64_t whole = budget_bytes + std::min(for_distance, destination.landed / 16);
  // A peer that has fallen silent may only be stalled, with all that has timed out still in its socket.
  const bool is_silent = destination.peer.answered_at < destination.timed_out_at;
  return is_retrying(lane) || is_silent ? whole / 8 : whole;
}

}  // namespace

bool Scheduler::has_room(const Lane& lane, const Endpoint* endpoint) {
  return endpoint != nullptr && lane.in_flight - endpoint->charged_ < budget(lane);
}

core::Peer& Scheduler::join(Endpoint& endpoint, const Destination::Key& key) {
  leave(endpoint);
  Destination& destination = destinations_[key];
  destination.key = key;
  ++destination.members;
  endpoint.lane_ = &destination.fresh;
  return destination.peer;
}

void Scheduler::withdraw(Endpoint& endpoint) {
  endpoint.lane_->in_flight -= std::exchange(endpoint.charged_, 0);
  endpoint.lane_->waiting.remove(endpoint.waiting_);
}

void Scheduler::leave(Endpoint& endpoint) {
  if (endpoint.lane_ == nullptr) return;
  withdraw(endpoint);
  Destination& destination = std::exchange(endpoint.lane_, nullptr)->destination;
  offer(destination);
  if (--destination.members == 0) destinations_.erase(Destination::Key(destination.key));
}

void Scheduler::update(Endpoint& endpoint, const core::Demand& demand, Time now) {
  if (endpoint.lane_ == nullptr) return;
  Destination& destination = endpoint.lane_->destination;
  Lane& lane = demand.is_retrying ? destination.retrying : destination.fresh;
  if (&lane != endpoint.lane_) {
    withdraw(endpoint);
    endpoint.lane_ = &lane;
    if (demand.is_retrying) destination.timed_out_at = now;
  }

  uint64_t cost = std::max(demand.bytes_in_flight, demand.packets_in_flight * packet_cost);
  // What has timed out is taken for gone, and only its latest try counts.
  if (demand.is_retrying) cost = demand.can_send ? 0 : std::min(cost, packet_cost);
  destination.landed += endpoint.charged_ - std::min(endpoint.charged_, cost);
  lane.in_flight += cost - std::exchange(endpoint.charged_, cost);
  destination.distance.sample(demand.round_trip, now);

  demand.can_send ? lane.waiting.push(endpoint.waiting_) : lane.waiting.remove(endpoint.waiting_);
  offer(destination);
}

bool Scheduler::may_repair(const Endpoint& endpoint) {
  const Lane* const lane = endpoint.lane_;
  return lane == nullptr || (has_room(*lane, &endpoint) && (!is_retrying(*lane) || lane->waiting.empty()));
}

bool Scheduler::is_contended(const Endpoint& endpoint) {
  const Lane* const lane = endpoint.lane_;
  return lane != nullptr && lane->in_flight - endpoint.charged_ >= budget(*lane) / 2;
}

void Scheduler::offer(Destination& destination) {
  for (Lane* lane : {&destination.fresh, &destination.retrying}) {
    has_room(*lane, lane->waiting.front()) ? ready_.push(lane->ready) : ready_.remove(lane->ready);
  }
}

Endpoint* Scheduler::next() {
  Lane* const lane = ready_.front();
  if (lane == nullptr) return nullptr;
  Endpoint* const endpoint = lane->waiting.front();
  ready_.remove(lane->ready);
  lane->waiting.remove(endpoint->waiting_);
  if (lane->waiting.size() >= crowd) endpoint->transport().gather_flows();
  return endpoint;
}

uint64_t Scheduler::in_flight() const {
  uint64_t sum = 0;
  for (const auto& [key, destination] : destinations_)
    sum += destination.fresh.in_flight + destination.retrying.in_flight;
  return sum;
}

}  // namespace metaroce::engine
