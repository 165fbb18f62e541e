// What `doctor` can learn of firewalls and NAT with plain sockets.
#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <fstream>

#include "tools/command/doctor.hpp"
#include "transport/link/udp/udp_socket.hpp"
#include "transport/os/system.hpp"

namespace metaroce::command {
namespace {

using enum Finding::Level;

// From a new source port. A MetaRoCE process ignores an empty datagram.
os::Fd send_empty(const wire::Address& host, uint16_t port, int interface) {
  os::Fd socket = link::open_udp_socket();
  const auto to = link::SocketAddress::of(host, port, interface);
  if (connect(socket.get(), &to.any, to.size()) == 0) send(socket.get(), "", 0, 0);
  return socket;
}

// Whether the host says by ICMP that nothing has the port. It sends about one such message a second.
bool is_closed(const wire::Path& path, uint16_t port) {
  for (int tries = 0; tries < 5; ++tries) {
    const os::Fd socket = send_empty(path.remote, port, path.interface);
    pollfd failed{socket.get(), 0};
    if (poll(&failed, 1, 300) == 1) return os::get_option(socket.get(), SOL_SOCKET, SO_ERROR) == ECONNREFUSED;
  }
  return false;
}

bool is_private(const wire::Address& address) {
  return std::ranges::any_of(std::array{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"},
                             [&](const char* each) { return wire::Prefix::parse(each)->contains(address); });
}

long tracked_connections() {
  long count = 0;
  std::ifstream("/proc/sys/net/netfilter/nf_conntrack_count") >> count;
  return count;
}

}  // namespace

void check_connection_tracking(const wire::Address& local, uint16_t port, Findings& findings) {
  constexpr long flows = 64;
  const long before = tracked_connections();
  std::vector<os::Fd> sockets(flows);
  for (os::Fd& socket : sockets) socket = send_empty(local, port, 0);
  // Other connections come and go meanwhile.
  if (tracked_connections() - before < flows * 3 / 4) return;
  findings.push_back(
      {warning, "connection tracking",
       fmt::format("it keeps an entry for each flow to UDP port {}; that costs CPU, and a full table "
                   "drops packets",
                   port),
       fmt::format("iptables -t raw -A PREROUTING -p udp --dport {0} -j NOTRACK; the same for OUTPUT, and "
                   "with ip6tables; then accept port {0} by a rule of its own",
                   port)});
}

std::optional<Finding> explain_silence(const std::string& subject, const wire::Path& path, uint16_t port) {
  constexpr uint16_t traceroute_port = 33434;
  if (is_closed(path, port)) {
    return Finding{fault, subject, fmt::format("no answer: nothing there has UDP port {}", port),
                   "run a MetaRoCE program or `metaroce ping --serve` there"};
  }
  if (!is_closed(path, traceroute_port)) return std::nullopt;
  // MetaRoCE answers to its own port, not to the source port, so no NAT knows the way back.
  return Finding{
      fault, subject, "no answer, though the host is reachable: NAT or a firewall is in the way",
      fmt::format("let each host reach UDP port {} of the other at its own address; give a container the "
                  "host's network",
                  port)};
}

void check_address_translation(const std::string& subject, const wire::Path& path, Findings& findings) {
  if (!is_private(path.local) || is_private(path.remote)) return;
  findings.push_back({warning, subject, "a private address talks to a public one, which suggests NAT",
                      "programs exchange their interfaces' own addresses, so test those"});
}

}  // namespace metaroce::command
