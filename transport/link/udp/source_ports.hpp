#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "transport/os/fd.hpp"

namespace metaroce::link {

// The sockets that packets leave from. A source port is a flow's way to choose its path (§7.1), and
// each costs a socket, so all flows share a pool that fills as it is used.
class SourcePorts {
 public:
  // `last_resort` sends when the process has no descriptor left for even one.
  SourcePorts(unsigned count, int last_resort);

  int socket_for(uint16_t entropy) {
    const size_t index = entropy % sockets_.size();
    return sockets_[index] ? sockets_[index].get() : open(index);
  }

 private:
  int open(size_t index);
  os::Fd bind_next();

  std::vector<os::Fd> sockets_;
  int last_resort_;
  unsigned next_port_;
  unsigned calls_until_retry_ = 0;
};

}  // namespace metaroce::link
