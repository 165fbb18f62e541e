#include "tools/command/echo.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "tools/command/process.hpp"
#include "transport/link/udp/udp_socket.hpp"
#include "transport/metaroce/strangers.hpp"
#include "transport/nic/links.hpp"
#include "transport/nic/ports.hpp"

namespace metaroce::command {
namespace {

using namespace std::chrono_literals;

auto now() { return std::chrono::steady_clock::now(); }

core::Time engine_time() { return core::Time(now().time_since_epoch()); }

link::Slot claim_slot(link::PortGroup& group) {
  if (const auto slot = group.claim()) return *slot;
  throw os::Error(EBUSY, "this host has as many MetaRoCE processes as can share a port; end one");
}

std::optional<wire::Address> source_for(const wire::Address& remote, int interface, const nic::Ports& ports,
                                        wire::Framing framing) {
  if (framing == wire::Framing::udp) return netdev::source_for(remote, interface);
  const auto exit = std::ranges::find(ports.interfaces, interface, &netdev::Interface::index);
  if (!wire::mac_of(remote) || exit == ports.interfaces.end() || exit->addresses.empty()) {
    throw std::runtime_error("without IP, name a GID and an Ethernet interface, as in fe80::ff:fe00:1%eth0");
  }
  return exit->addresses.front();
}

}  // namespace

std::vector<wire::Path> paths_to(const std::string& host, const settings::Settings& settings) {
  const addrinfo wanted{.ai_socktype = SOCK_DGRAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &list)) {
    throw std::runtime_error(fmt::format("cannot find the host '{}': {}", host, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(list, freeaddrinfo);
  const nic::Ports ports{netdev::Snapshot::take({.framing = settings.framing()})};
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    link::SocketAddress found{};
    std::memcpy(&found, entry->ai_addr, std::min<size_t>(entry->ai_addrlen, sizeof found));
    const wire::Address remote = found.address();
    const int interface = found.v6.sin6_scope_id;
    if (remote.is_link_local_v6() && interface == 0) {
      throw std::runtime_error(fmt::format("a link-local address needs its interface, as in {}%eth0", host));
    }
    if (const auto local = source_for(remote, interface, ports, settings.framing())) {
      return ports.spread(ports.path(*local, remote, interface), settings.planes);
    }
  }
  throw std::runtime_error(fmt::format("there is no route to {}; see `ip route`", host));
}

Echoer::Echoer(const settings::Settings& settings, std::span<const Echoes> series)
    : profile_(settings.profile),
      group_(settings.udp_port),
      slot_(claim_slot(group_)),
      link_(nic::make_link(settings, slot_, library_folder())),
      protection_(nic::make_protection(settings, slot_, nullptr, library_folder())),
      port_(*link_, *protection_, wire::least_packet(link_->framing())),
      engine_(protocol::format, port_, *this, 0),
      choice_{settings.devices, settings.planes, settings.framing()} {
  protection_->on_mismatch = [this](const wire::Address& peer, protection::Mismatch mismatch) {
    if (const auto asked = mismatches_.find(peer); asked != mismatches_.end()) asked->second = mismatch;
  };
  take_snapshot();
  for (const Echoes& each : series) mismatches_[each.path.remote];
  for (const Echoes& each : series) planes_.push_back(link_->add_plane(each.path.local));
}

void Echoer::take_snapshot() {
  snapshot_ = std::make_shared<netdev::Snapshot>(
      netdev::Snapshot::take(choice_, netdev::Speeds::skip, snapshot_.get()));
  link_->set_snapshot(snapshot_);
}

void Echoer::measure(std::span<Echoes> series, const Pace& pace, uint32_t qp) {
  warm_up(series, pace.timeout, qp);
  for (uint32_t round = 0; round < pace.count; ++round) {
    const Time next = now() + pace.interval;
    // A new source port each time tries every ECMP path.
    for (Echoes& each : series) {
      for (uint32_t i = 0; i < pace.burst; ++i) ask(each, qp, round);
    }
    do listen(next);
    while (now() < next && (round + 1 < pace.count || !unanswered_.empty()));
  }
  for (const Time end = now() + pace.timeout; !unanswered_.empty() && now() < end;) listen(end);
  unanswered_.clear();
  for (Echoes& each : series) {
    if (each.round_trips.empty()) each.mismatch = mismatches_[each.path.remote];
    std::ranges::sort(each.round_trips);
    for (auto& [port, round_trips] : each.by_port) std::ranges::sort(round_trips);
  }
}

// The first echo may wait for ARP, or go to a process that has just died. It should not count.
void Echoer::warm_up(std::span<const Echoes> series, core::Duration timeout, uint32_t qp) {
  std::vector<Echoes> trials;
  for (const Echoes& each : series) trials.push_back({each.path});
  const auto is_cold = [](const Echoes& trial) { return trial.round_trips.empty(); };
  for (const Time end = now() + timeout; std::ranges::any_of(trials, is_cold) && now() < end;) {
    for (Echoes& trial : trials) {
      if (is_cold(trial)) ask(trial, qp, trial.sent);
    }
    for (const Time next = now() + 10ms; std::ranges::any_of(trials, is_cold) && now() < next;) listen(next);
  }
  unanswered_.clear();
}

void Echoer::ask(Echoes& series, uint32_t qp, uint16_t entropy) {
  wire::Control echo{.type = wire::ControlType::echo, .id = next_id_++};
  const std::vector<std::byte> padding(
      series.mtu == 0 ? 0 : series.mtu + wire::max_headers - wire::packet_size(echo));
  echo.payload = padding;
  const wire::Route route{series.path, entropy, static_cast<uint8_t>(profile_.data_dscp)};
  const uint16_t port = link_->source_port(route);  // Opening its socket is no part of the round trip.
  ++series.sent;
  const uint64_t dropped = link_->counters().tx_dropped;
  const Time sent_at = now();
  echo.timestamp = core::timestamp(core::Time(sent_at.time_since_epoch()));
  protocol::send_packet(port_, route, {wire::Opcode::control, 0, qp, slot_.index << 16}, echo);
  port_.flush();
  if (link_->counters().tx_dropped == dropped) {
    unanswered_[echo.id] = {&series, sent_at, port};
  } else {
    ++series.refused;
  }
}

void Echoer::serve() {
  for (;;) listen(now() + 1h);
}

void Echoer::listen(Time deadline) {
  std::array<pollfd, 3> polled{
      {{link_->descriptor(), POLLIN}, {group_.rendezvous(), POLLIN}, {changes_.descriptor(), POLLIN}}};
  const core::Time until = std::min(core::Time(deadline.time_since_epoch()), engine_.deadline());
  const int64_t left = std::max<int64_t>((until - engine_time()).count(), 0);
  const timespec wait{left / 1000'000'000, left % 1000'000'000};
  ppoll(polled.data(), polled.size(), &wait, nullptr);
  if (polled[1].revents != 0) group_.admit();
  if (polled[2].revents != 0 && changes_.changed()) take_snapshot();
  protection_->refresh(engine_time());
  for (const link::Batch& batch : link_->receive()) engine_.receive(batch, engine_time());
  engine_.settle(engine_time());
  port_.flush();
}

void Echoer::answer(const core::Arrival& arrival, core::Output& output) {
  for (const wire::Bytes& bytes : arrival.packets) {
    wire::Packet packet;
    if (!protocol::read_packet(bytes, packet, engine_.counters())) continue;
    const auto* const control = std::get_if<wire::Control>(&packet.body);
    if (control == nullptr || control->type != wire::ControlType::echo_reply) {
      protocol::answer_strangers({{&bytes, 1}, arrival.route}, profile_, engine_.counters(), output);
    } else if (const auto question = unanswered_.extract(control->id)) {
      const auto& [series, sent_at, port] = question.mapped();
      series->by_port[port].push_back(series->round_trips.emplace_back(now() - sent_at));
      Time& latest = latest_answered_[{series, port}];
      series->overtaken += sent_at < latest ? 1 : 0;
      latest = std::max(latest, sent_at);
      series->error = control->echo.error;
    }
  }
}

}  // namespace metaroce::command
