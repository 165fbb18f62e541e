// A network of independent planes, each with leaf switches that spine switches join.
//
// One leaf makes a star. A leaf for each host makes as many ECMP paths as there are spines.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <vector>

#include "tools/sim/link.hpp"
#include "transport/metaroce/wire/headers.hpp"

namespace metaroce::sim {

struct Topology {
  uint32_t hosts = 2;
  uint32_t planes = 1;
  uint32_t hosts_per_leaf = UINT32_MAX;
  uint32_t spines = 1;
  Link up;                          // From a host to its leaf.
  Link down;                        // From a leaf to a host.
  Link trunk;                       // Between a leaf and a spine, each way.
  uint8_t urgent_dscp = UINT8_MAX;  // The class that switches serve first, if any.
  uint8_t trimmable_dscp = 26;
  uint8_t trimmed_dscp = 44;  // One more at the last hop.
};

// What is plugged into a host's ports.
class Station {
 public:
  // The route is as the receiver sees it.
  virtual void receive(wire::Bytes packet, const wire::Route& route) = 0;

 protected:
  ~Station() = default;
};

class Fabric final : private Actor {
 public:
  explicit Fabric(const Topology& topology, uint64_t seed = 1);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;

  Scheduler clock;
  Random random;
  // Sees each packet as it is sent, and drops it by returning false.
  std::function<bool(wire::Bytes, const wire::Route&)> tap;

  const Topology& topology() const { return topology_; }
  static wire::Path path(uint32_t from, uint32_t to, uint32_t plane);
  static uint32_t host_of(const wire::Address& address) { return address.bytes[14] << 8 | address.bytes[15]; }
  static uint32_t plane_of(const wire::Address& address) { return address.bytes[13]; }

  void attach(uint32_t host, Station& station) { stations_[host] = &station; }
  void send(wire::Bytes packet, const wire::Route& route);

  Link& up(uint32_t host, uint32_t plane = 0) { return planes_[plane][2 * host]; }
  Link& down(uint32_t host, uint32_t plane = 0) { return planes_[plane][2 * host + 1]; }
  // From the leaf of `host` to a spine, or the other way.
  Link& trunk(uint32_t host, uint32_t spine, bool upward = true, uint32_t plane = 0);
  std::span<Link> links(uint32_t plane) { return planes_[plane]; }
  void set_dead(uint32_t plane, bool is_dead);

 private:
  struct Frame {
    // Payloads are mostly zeros in large runs, and gigabytes of them are in flight. So a run of zeros
    // between the headers and the mCRC is only counted.
    std::vector<std::byte> bytes;
    uint32_t zeros = 0;
    wire::Route route;
    std::array<Link*, 5> hops{};  // Ends with a null.
    uint8_t hop = 0;
    bool is_trimmed = false;
  };

  void act(uint64_t index) override;
  void trim(Frame& frame) const;
  void deliver(const Frame& frame);
  size_t allocate();

  Topology topology_;
  uint64_t salt_;  // Of the switches' hash.
  std::vector<std::vector<Link>> planes_;
  std::vector<Station*> stations_;
  std::deque<Frame> frames_;
  std::vector<size_t> free_;
  std::vector<std::byte> arrival_;
};

}  // namespace metaroce::sim
