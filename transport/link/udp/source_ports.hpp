#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "transport/link/udp/source_port.hpp"
#include "transport/netdev/snapshot.hpp"

namespace metaroce::link {

// What a protocol needs of the headers that the kernel writes.
enum class Headers : uint8_t {
  any,
  known_ids,     // IPv4's ID is a packet's place in its batch, as it is from a socket that is not connected.
  no_checksums,  // Also, UDP's checksum is 0. The kernel then takes no batches, so every ID is 0.
};

// The sockets that packets leave from. A source port is a flow's way to choose its path (§7.1), and
// each costs a socket, so all flows share a pool that fills as it is used.
class SourcePorts {
 public:
  // `last_resort` sends when the process has no descriptor left for even one.
  SourcePorts(unsigned count, int last_resort, Headers headers = Headers::any);

  Headers headers() const { return headers_; }

  // With an `interface`, from a pool of sockets that are bound to it.
  int socket_for(uint16_t entropy, int interface = 0) {
    const size_t index = entropy % sockets_.size();
    return interface == 0 && sockets_[index] ? sockets_[index].get() : find_or_open(index, interface);
  }
  // The socket that `socket_for` last gave for this entropy and no interface. Null if that was a stand-in.
  SourcePort* own(uint16_t entropy) {
    SourcePort& port = sockets_[entropy % sockets_.size()];
    return port ? &port : nullptr;
  }
  // Closes the sockets of interfaces that are gone, and disconnects the others.
  void keep_only(const netdev::Snapshot& snapshot);

 private:
  using Pool = std::vector<SourcePort>;

  int find_or_open(size_t index, int interface);
  os::Fd bind_next(int interface);

  Pool sockets_;
  std::map<int, Pool> bound_;
  int last_resort_;
  Headers headers_;
  unsigned next_port_;
  unsigned calls_until_retry_ = 0;
};

}  // namespace metaroce::link
