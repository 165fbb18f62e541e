// `metaroce serve` for one UDP port.
#pragma once

#include <poll.h>

#include <list>
#include <random>
#include <set>

#include "tools/serve/slots.hpp"
#include "transport/link/udp/udp_receiver.hpp"

namespace metaroce::server {

class Server {
 public:
  // Takes the port, and takes over from an earlier service. The calls throw os::Error.
  Server(uint16_t port, unsigned share);

  // At the start, and after each change. Returns a line for each interface that it cannot steer.
  std::vector<std::string> cover(const std::vector<netdev::Interface>& interfaces);

  void add_descriptors(std::vector<pollfd>& polled) const;
  // Does a bounded amount of whatever is waiting. It never blocks.
  void work();

  uint16_t port() const { return port_; }
  size_t slots_taken() const { return slots_.owners().size(); }
  // Removes the filters, unless a process still needs them.
  void withdraw();

 private:
  struct Client {
    os::Fd connection;
    uid_t user;
  };

  void accept();
  bool answer(const Client& client);
  void hand_on(const wire::Route& route, wire::Bytes packet);

  const uint16_t port_;
  const os::Fd listener_;
  const os::Fd socket_;
  Tables tables_;
  const os::Fd classifier_;
  Slots slots_;
  std::set<int> covered_;
  std::list<Client> clients_;  // Those whose request has not yet come.
  link::Ingress ingress_;
  link::Counters counters_;
  link::UdpReceiver receiver_;
  std::minstd_rand chance_{std::random_device()()};
};

}  // namespace metaroce::server
