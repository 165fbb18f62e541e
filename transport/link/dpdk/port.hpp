// UDP over one DPDK port.
#pragma once

#include <vector>

#include "transport/link/dpdk/eal.hpp"
#include "transport/link/dpdk/neighbours.hpp"
#include "transport/link/ingress.hpp"

struct rte_mbuf;

namespace metaroce::link::dpdk {

constexpr size_t max_burst = 32;

struct FreeMbuf {
  void operator()(rte_mbuf* buffer) const;
};
using Mbuf = std::unique_ptr<rte_mbuf, FreeMbuf>;

class Port {
 public:
  using Time = Neighbours::Time;

  Port(const Device& device, uint16_t udp_port, const Ingress& ingress, Counters& counters);
  Port(const Port&) = delete;

  int interface() const { return device_.interface; }
  Neighbours& neighbours() { return neighbours_; }

  // Room for a packet behind its headers. Empty, and counted, if there is none.
  std::span<std::byte> reserve(const wire::Route& route, size_t size);
  // The route's entropy is the source port.
  void commit(const wire::Route& route, Time now);
  void flush();

  // Adds what has come to `batches`, valid until the next call.
  void receive(std::vector<Batch>& batches, Time now);

 private:
  // A frame that is complete but for its destination's MAC address.
  struct Waiting {
    Mbuf buffer;
    wire::Path path;
    Time since;
  };

  Mbuf allocate(size_t size);
  // False: the way is not yet known, and the buffer stays.
  bool send_to(const wire::Path& path, Mbuf& buffer, Time now);
  void send(Mbuf buffer);
  void take(const rte_mbuf& buffer, std::vector<Batch>& batches, Time now);

  const Device& device_;
  const uint16_t udp_port_;
  Counters& counters_;
  Neighbours neighbours_;
  Mbuf reserved_;
  std::vector<Mbuf> outgoing_;
  std::vector<Mbuf> received_;
  std::vector<Waiting> waiting_;
};

}  // namespace metaroce::link::dpdk
