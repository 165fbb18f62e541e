#include <fmt/core.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <list>
#include <set>

#include "tools/command/subcommands.hpp"
#include "tools/serve/server.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::command {
namespace {

using Servers = std::list<server::Server>;

std::set<uint16_t> ports_in(const std::vector<std::string>& words, const Arguments& arguments) {
  if (words.empty()) return {static_cast<uint16_t>(settings::load().udp_port)};
  std::set<uint16_t> ports;
  for (const std::string& word : words) {
    uint16_t port = 0;
    const char* const end = word.data() + word.size();
    if (std::from_chars(word.data(), end, port).ptr != end || port == 0)
      arguments.refuse("--port must be from 1 to 65535, not '" + word + "'");
    ports.insert(port);
  }
  return ports;
}

// Readable once the service is told to end.
os::Fd catch_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, each);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return os::Fd(signalfd(-1, &signals, SFD_CLOEXEC));
}

void cover_interfaces(Servers& servers) {
  const auto interfaces = netdev::list_interfaces(netdev::Speeds::skip);
  for (auto& server : servers) {
    for (const std::string& complaint : server.cover(interfaces))
      fmt::print(stderr, "metaroce: {}; its packets will pass through the service\n", complaint);
  }
}

}  // namespace

int serve(Arguments& arguments) {
  std::vector<std::string> words;
  unsigned share = 128;
  arguments.option("--port", words,
                   "A UDP port to serve, in place of the setting `udp_port`; may be repeated");
  arguments.option("--share", share, "How many of a port's 255 slots one user may have");
  arguments.parse();
  if (share < 1 || share > link::max_slots) arguments.refuse("--share must be from 1 to 255");
  const std::set<uint16_t> ports = ports_in(words, arguments);
  if (geteuid() != 0) throw std::runtime_error("only root can serve; a host with one user needs no service");

  const os::Fd ending = catch_signals();
  netdev::InterfaceWatch changes;
  Servers servers;
  for (const uint16_t port : ports) servers.emplace_back(port, share);
  cover_interfaces(servers);
  for (const auto& server : servers)
    fmt::print(stderr, "Serving UDP port {}; slots taken: {}\n", server.port(), server.slots_taken());

  for (;;) {
    std::vector<pollfd> polled{{ending.get(), POLLIN}, {changes.descriptor(), POLLIN}};
    for (const auto& server : servers) server.add_descriptors(polled);
    poll(polled.data(), polled.size(), -1);
    if (polled[0].revents != 0) break;
    if (polled[1].revents != 0 && changes.changed()) cover_interfaces(servers);
    for (auto& server : servers) server.work();
  }
  for (auto& server : servers) server.withdraw();
  return 0;
}

}  // namespace metaroce::command
