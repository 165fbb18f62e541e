#include "tools/sim/host.hpp"

#include <utility>

#include "transport/core/rate_share.hpp"
#include "transport/metaroce/delay/controller.hpp"
#include "transport/metaroce/strangers.hpp"
#include "transport/mrc/connection.hpp"

namespace metaroce::sim {
namespace {

constexpr uint32_t first_qp = 2;

}  // namespace

Host::Host(Fabric& fabric, uint32_t number, const HostOptions& options)
    : fabric_(fabric),
      number_(number),
      options_(options),
      icrc_(*this, {.trimmed_dscps = {fabric.topology().trimmed_dscp,
                                      static_cast<uint8_t>(fabric.topology().trimmed_dscp + 1)}}),
      port_(is_mrc() ? engine::Port(icrc_, icrc_) : engine::Port(*this, plain_)),
      engine_(is_mrc() ? mrc::format : protocol::format, port_, *this, options.turn),
      next_qp_(first_qp + number) {
  const Topology& topology = fabric.topology();
  nic_.link_gbps = topology.up.mbps / 1000;
  nic_.next_nonce = fabric.random.next();
  nic_.next_entropy = nic_.next_nonce;
  if (options_.send_mbps == 0) options_.send_mbps = topology.up.mbps * topology.planes;
  fabric.attach(number, *this);
}

protocol::Connection& Host::create(bool is_rc, const core::Profile& profile) {
  const uint32_t number = take_number();
  Qp& qp = qps_.try_emplace(number, nic_, number, is_rc, profile).first->second;
  engine_.add(number, qp);
  return qp.connection;
}

void Host::destroy(protocol::Connection& connection) {
  remove(qp_of(connection), connection.counters());
  qps_.erase(uint32_t{connection.context().number});
}

void Host::remove(engine::Endpoint& endpoint, const core::Counters& counters) {
  engine_.counters() += counters;
  engine_.remove(endpoint);
  schedule(settle, fabric_.clock.now());
}

void Host::connect(protocol::Connection& connection, const Host& peer, uint32_t peer_qp, uint32_t mtu,
                   const metaroce_cc* controller, uint32_t planes) {
  protocol::Peering peering{.peer = peer_qp, .mtu = mtu, .controller = controller};
  if (controller == nullptr && connection.profile().controller == protocol::delay_controller.name) {
    peering.controller = &protocol::delay_controller;
  }
  for (uint32_t plane = 0; plane < std::min(planes, fabric_.topology().planes); ++plane) {
    peering.paths.push_back(Fabric::path(number_, peer.number_, plane));
  }
  peering.shared = &engine_.scheduler().join(qp_of(connection), {peering.paths.front().remote, 0});
  connection.connect(peering, now());
  attend(connection);
}

void Host::reset(protocol::Connection& connection) {
  connection.reset();
  engine_.scheduler().leave(qp_of(connection));
  attend(connection);
}

void Host::post_send(protocol::Connection& connection, protocol::Tag& tag, const core::SendWork& work) {
  tag.requester.prepare() = work;
  connection.post_send(tag, now());
  attend(connection);
}

void Host::post_receive(protocol::Connection& connection, protocol::Tag& tag, const core::ReceiveWork& work) {
  tag.responder.receives().prepare() = work;
  connection.post_receive(tag);
  attend(connection);
}

void Host::attend(engine::Endpoint& endpoint) {
  engine_.touch(endpoint);
  schedule(settle, fabric_.clock.now());
}

void Host::stall(Duration time) {
  stalled_until_ = std::max(stalled_until_, fabric_.clock.now() + time);
  schedule(resume, stalled_until_);
}

core::Counters Host::counters() const {
  core::Counters sum = engine_.counters();
  for (const auto& [number, qp] : qps_) sum += qp.connection.context().counters;
  return sum;
}

void Host::receive(wire::Bytes bytes, const wire::Route& route) {
  const Time now = fabric_.clock.now();
  if (due_[resume] != core::never) return unread_.push_back({{bytes.begin(), bytes.end()}, route, now});
  read(bytes, route, {});
  if (due_[settle] != core::never) return;
  const Duration jitter = options_.jitter != Duration{} ? fabric_.random.up_to(options_.jitter) : Duration{};
  schedule(settle, now + options_.reaction + jitter);
}

void Host::read(wire::Bytes bytes, const wire::Route& route, Duration waited) {
  const uint64_t census = fabric_.clock.now().time_since_epoch() / options_.census;
  if (const uint64_t before = std::exchange(census_, census); census != before) {
    earlier_senders_ = census == before + 1 ? engine_.census().senders : 0;
    engine_.restart_census();
  }
  engine_.receive({route, bytes, bytes.size(), waited}, now());
  // §6.3.1: those count who have lately said that they have more to send.
  if (const uint32_t senders = engine_.census().senders; senders != 0) {
    nic_.rate_hint = core::Bottleneck{options_.receive_mbps, std::max(senders, earlier_senders_)}.share();
  }
}

void Host::answer(const core::Arrival& arrival, core::Output& output) {
  (is_mrc() ? mrc::answer_strangers : protocol::answer_strangers)(arrival, {}, engine_.counters(), output);
}

link::Buffer Host::take(const link::Destination& /*to*/, size_t stride) {
  packet_.resize(stride);
  return {packet_};
}

void Host::send(const link::Batch& batch) {
  busy_until_ = std::max(busy_until_, fabric_.clock.now()) +
                time_to_send(batch.bytes.size() + framing, options_.send_mbps);
  fabric_.send(batch.bytes, batch.route);
}

void Host::schedule(Event event, Time time) {
  time = std::max(time, fabric_.clock.now());
  if (time < due_[event]) fabric_.clock.at(due_[event] = time, *this, event);
}

// Acks and repairs go at once. New data waits until the host has sent what came before.
void Host::act(uint64_t event) {
  const Time now = fabric_.clock.now();
  if (due_[event] > now) return;
  due_[event] = core::never;
  if (now < stalled_until_ || due_[resume] != core::never) return schedule(resume, stalled_until_);

  for (const Unread& each : std::exchange(unread_, {})) read(each.packet, each.route, now - each.since);
  if (event == timer) engine_.expire(this->now(), this->now());
  if (event == turn) {
    engine_.give_turn(this->now());
  } else {
    engine_.settle(this->now());
  }
  if (engine_.has_turns()) schedule(turn, busy_until_);
  if (engine_.deadline() != core::never) schedule(timer, engine_.deadline() - options_.clock);
}

}  // namespace metaroce::sim
