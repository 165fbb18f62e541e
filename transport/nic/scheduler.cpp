#include "transport/nic/scheduler.hpp"

#include <algorithm>

namespace metaroce::nic {
namespace {

// The budget, for each of these that the round trip lasts.
constexpr uint64_t budget_bytes = 1 << 20;
constexpr Duration budget_time = std::chrono::microseconds(500);
// This many QPs spread their traffic over the paths, even with one flow each.
constexpr uint32_t crowd = 64;

// It opens by degrees, because the first round trips are often slow for reasons other than distance. The
// queue that they let in would then hide the true one.
uint64_t budget(const Destination& destination) {
  const bool is_known = destination.least_round_trip != Duration::max();
  const uint64_t for_distance = is_known ? budget_bytes * (destination.least_round_trip / budget_time) : 0;
  return budget_bytes + std::min(for_distance, destination.landed / 16);
}

bool has_room(const Destination& destination) {
  return !destination.queue.empty() &&
         destination.in_flight - destination.queue.front()->books.charged < budget(destination);
}

template <class T>
void erase(core::Ring<T*>& ring, const T* unwanted) {
  for (uint32_t left = ring.size(); left != 0; --left) {
    T* const item = ring.front();
    ring.pop();
    if (item != unwanted) ring.push() = item;
  }
}

}  // namespace

void Scheduler::join(Endpoint& endpoint, const Destination::Key& key) {
  leave(endpoint);
  listed_.reserve(destinations_.size() + 1);
  Destination& destination = destinations_[key];
  destination.key = key;
  destination.queue.reserve(destination.members + 1);
  ++destination.members;
  endpoint.books.destination = &destination;
}

void Scheduler::leave(Endpoint& endpoint) {
  Destination* const destination = std::exchange(endpoint.books.destination, nullptr);
  if (destination == nullptr) return;
  destination->in_flight -= std::exchange(endpoint.books.charged, 0);
  if (std::exchange(endpoint.books.is_queued, false)) erase(destination->queue, &endpoint);
  if (--destination->members != 0) return list(*destination);
  if (destination->is_listed) erase(listed_, destination);
  destinations_.erase(Destination::Key(destination->key));
}

void Scheduler::update(Endpoint& endpoint) {
  Endpoint::Books& books = endpoint.books;
  if (books.destination == nullptr) return;
  Destination& destination = *books.destination;
  if (destination.members > 1) {
    const uint64_t bytes = endpoint.bytes_in_flight();
    destination.landed += books.charged - std::min(books.charged, bytes);
    destination.in_flight += bytes - std::exchange(books.charged, bytes);
    destination.least_round_trip = std::min(destination.least_round_trip, endpoint.least_round_trip());
  }
  if (!books.is_queued && endpoint.can_send()) {
    books.is_queued = true;
    destination.queue.push() = &endpoint;
  }
  list(destination);
}

void Scheduler::list(Destination& destination) {
  if (destination.is_listed || !has_room(destination)) return;
  destination.is_listed = true;
  listed_.push() = &destination;
}

Endpoint* Scheduler::next() {
  while (!listed_.empty()) {
    Destination& destination = *listed_.front();
    listed_.pop();
    destination.is_listed = false;
    if (!has_room(destination)) continue;
    Endpoint* const endpoint = destination.queue.front();
    destination.queue.pop();
    endpoint->books.is_queued = false;
    if (destination.queue.size() >= crowd) endpoint->gather_flows();
    return endpoint;
  }
  return nullptr;
}

}  // namespace metaroce::nic
