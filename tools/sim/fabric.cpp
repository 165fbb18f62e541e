#include "tools/sim/fabric.hpp"

#include <algorithm>
#include <cstring>

#include "transport/metaroce/wire/codec.hpp"
#include "transport/protection/mcrc.hpp"

namespace metaroce::sim {
namespace {

wire::Address address(uint32_t host, uint32_t plane) {
  const std::array<uint8_t, 4> bytes{10, static_cast<uint8_t>(plane), static_cast<uint8_t>(host >> 8),
                                     static_cast<uint8_t>(host)};
  return wire::Address::from_v4(bytes.data());
}

size_t zeros_in(wire::Bytes packet) {
  constexpr size_t overhead = wire::max_headers + protection::mcrc_size;
  if (packet.size() <= overhead) return 0;
  const auto middle = packet.subspan(wire::max_headers, packet.size() - overhead);
  const bool is_blank =
      middle[0] == std::byte{0} && std::memcmp(middle.data(), middle.data() + 1, middle.size() - 1) == 0;
  return is_blank ? middle.size() : 0;
}

}  // namespace

Fabric::Fabric(const Topology& topology, uint64_t seed)
    : random(seed), topology_(topology), salt_(random.next()), stations_(topology.hosts) {
  std::vector<Link> links;
  for (uint32_t host = 0; host < topology.hosts; ++host)
    links.insert(links.end(), {topology.up, topology.down});
  const size_t leaves = (topology.hosts - 1) / topology.hosts_per_leaf + 1;
  links.insert(links.end(), 2 * leaves * topology.spines, topology.trunk);
  planes_.assign(topology.planes, links);
}

wire::Path Fabric::path(uint32_t from, uint32_t to, uint32_t plane) {
  return {address(from, plane), address(to, plane)};
}

Link& Fabric::trunk(uint32_t host, uint32_t spine, bool upward, uint32_t plane) {
  const uint32_t cable = topology_.hosts + host / topology_.hosts_per_leaf * topology_.spines + spine;
  return planes_[plane][2 * cable + (upward ? 0 : 1)];
}

void Fabric::set_dead(uint32_t plane, bool is_dead) {
  for (Link& link : links(plane)) link.is_dead = is_dead;
}

size_t Fabric::allocate() {
  if (free_.empty()) {
    frames_.emplace_back();
    return frames_.size() - 1;
  }
  const size_t index = free_.back();
  free_.pop_back();
  return index;
}

void Fabric::send(wire::Bytes packet, const wire::Route& route) {
  if (tap && !tap(packet, route)) return;
  const size_t index = allocate();
  Frame& frame = frames_[index];
  frame.zeros = zeros_in(packet);
  frame.bytes.assign(packet.begin(), packet.end() - frame.zeros);
  std::ranges::copy(packet.last(protection::mcrc_size), frame.bytes.end() - protection::mcrc_size);
  frame.route = route;
  frame.hop = 0;
  frame.is_trimmed = false;

  const uint32_t from = host_of(route.path.local);
  const uint32_t to = host_of(route.path.remote);
  const uint32_t plane = plane_of(route.path.local);
  if (from / topology_.hosts_per_leaf == to / topology_.hosts_per_leaf) {
    frame.hops = {&up(from, plane), &down(to, plane)};
  } else {
    const uint64_t tuple = (uint64_t{from} << 16 | to) << 32 | plane << 16 | route.entropy;
    const uint32_t spine = mix(tuple ^ salt_) % topology_.spines;
    frame.hops = {&up(from, plane), &trunk(from, spine, true, plane), &trunk(to, spine, false, plane),
                  &down(to, plane)};
  }
  act(index);
}

// The frame has reached the start of its next link, or its host.
void Fabric::act(uint64_t index) {
  Frame& frame = frames_[index];
  Link* const link = frame.hops[frame.hop++];
  if (link == nullptr) {
    deliver(frame);
    return free_.push_back(index);
  }
  if (frame.route.dscp == topology_.trimmable_dscp && link->backlog(clock.now()) > link->trim_after)
    trim(frame);
  const auto arrival = link->carry(frame.bytes.size() + frame.zeros,
                                   frame.is_trimmed || frame.route.dscp == topology_.urgent_dscp,
                                   frame.route.ecn, clock.now(), random);
  if (!arrival) return free_.push_back(index);

  if (random.chance(link->duplication)) {
    const size_t twin = allocate();
    frames_[twin] = frame;
    clock.at(*arrival + random.up_to(link->straggle), *this, twin);
  }
  if (random.chance(link->corruption)) {
    const size_t bit = random.below(8 * frame.bytes.size());
    frame.bytes[bit / 8] ^= std::byte{1} << bit % 8;
  }
  clock.at(*arrival, *this, index);
}

void Fabric::trim(Frame& frame) const {
  constexpr size_t kept = 32;
  frame.bytes.resize(std::min(frame.bytes.size(), kept));
  frame.zeros = 0;
  frame.route.dscp = topology_.trimmed_dscp + (frame.hops[frame.hop] == nullptr ? 1 : 0);
  frame.is_trimmed = true;
}

void Fabric::deliver(const Frame& frame) {
  const auto crc = frame.bytes.end() - protection::mcrc_size;
  arrival_.assign(frame.bytes.begin(), crc);
  arrival_.resize(arrival_.size() + frame.zeros);
  arrival_.insert(arrival_.end(), crc, frame.bytes.end());

  wire::Route route = frame.route;
  std::swap(route.path.local, route.path.remote);
  if (Station* const station = stations_[host_of(route.path.local)]) station->receive(arrival_, route);
}

}  // namespace metaroce::sim
