#include "tools/sim/host.hpp"

#include <utility>

#include "transport/core/delay_controller.hpp"
#include "transport/core/rate_share.hpp"

namespace metaroce::sim {
namespace {

constexpr uint32_t answer_timer = 0, send_timer = 1, first_qp = 2;

}  // namespace

Host::Host(Fabric& fabric, uint32_t number, const HostOptions& options)
    : fabric_(fabric), number_(number), options_(options), next_qp_(first_qp + number) {
  const Topology& topology = fabric.topology();
  nic_.link_gbps = topology.up.mbps / 1000;
  nic_.next_nonce = fabric.random.next();
  nic_.next_entropy = nic_.next_nonce;
  if (options_.send_mbps == 0) options_.send_mbps = topology.up.mbps * topology.planes;
  fabric.attach(number, *this);
}

core::Connection& Host::create(bool is_rc, const core::Profile& profile) {
  const uint32_t number = next_qp_++;
  return qps_.try_emplace(number, nic_, number, is_rc, profile).first->second.connection;
}

void Host::destroy(core::Connection& connection) {
  counters_ += connection.counters();
  qps_.erase(uint32_t{connection.context().number});
}

void Host::connect(core::Connection& connection, const Host& peer, uint32_t peer_qp, uint32_t mtu,
                   const metaroce_cc* controller, uint32_t planes) {
  core::Peering peering{.peer = peer_qp, .mtu = mtu, .controller = controller};
  if (controller == nullptr && connection.profile().controller == core::delay_controller.name) {
    peering.controller = &core::delay_controller;
  }
  for (uint32_t plane = 0; plane < std::min(planes, fabric_.topology().planes); ++plane) {
    peering.paths.push_back(Fabric::path(number_, peer.number_, plane));
  }
  connection.connect(peering, fabric_.clock.now());
  attend(connection);
}

void Host::reset(core::Connection& connection) { connection.reset(); }

void Host::post_send(core::Connection& connection, core::Tag& tag, const core::SendWork& work) {
  tag.requester.prepare() = work;
  connection.post_send(tag, fabric_.clock.now());
  attend(connection);
}

void Host::post_receive(core::Connection& connection, core::Tag& tag, const core::ReceiveWork& work) {
  tag.responder.receives().prepare() = work;
  connection.post_receive(tag);
  attend(connection);
}

void Host::attend(core::Connection& connection) { stir(*find(connection.context().number), {}); }

core::Counters Host::counters() const {
  core::Counters sum = counters_;
  for (const auto& [number, qp] : qps_) sum += qp.connection.context().counters;
  return sum;
}

Host::Qp* Host::find(uint32_t number) {
  const auto found = qps_.find(number);
  return found != qps_.end() ? &found->second : nullptr;
}

void Host::receive(wire::Bytes bytes, const wire::Route& route) {
  wire::Packet packet;
  if (const wire::Drop drop = wire::parse(bytes, packet); drop != wire::Drop::none) {
    return counters_.count(drop);
  }
  Qp* const qp = find(packet.base.dest_qp);
  if (qp == nullptr) return core::answer_stranger(packet, route, {}, counters_, *this);

  const auto* const data = std::get_if<wire::Data>(&packet.body);
  if (data != nullptr && data->meth.rate_hint != 0) count_sender(*qp);
  qp->connection.receive(packet, route, fabric_.clock.now(), *this);
  stir(*qp, options_.reaction +
                (options_.jitter != Duration{} ? fabric_.random.up_to(options_.jitter) : Duration{}));
}

// §6.3.1: those count who have lately said that they have more to send.
void Host::count_sender(Qp& qp) {
  const uint64_t census = fabric_.clock.now().time_since_epoch() / options_.census;
  if (census != census_) senders_ = {0, census == census_ + 1 ? senders_[0] : 0};
  census_ = census;
  if (std::exchange(qp.counted_in, census) != census) ++senders_[0];
  nic_.rate_hint = core::Bottleneck{options_.receive_mbps, std::max(senders_[0], senders_[1])}.share();
}

std::span<std::byte> Host::reserve(const wire::Route& route, size_t size) {
  route_ = route;
  packet_.resize(size);
  return packet_;
}

void Host::commit() {
  busy_until_ =
      std::max(busy_until_, fabric_.clock.now()) + time_to_send(packet_.size() + framing, options_.send_mbps);
  fabric_.send(packet_, route_);
}

void Host::act(uint64_t timer) {
  if (timer == answer_timer) return answer();
  if (timer == send_timer) return send();
  Qp* const qp = find(timer);
  const Time now = fabric_.clock.now();
  if (qp == nullptr || qp->armed_for > now) return;
  qp->armed_for = core::never;
  if (qp->connection.deadline() <= now) qp->connection.expire(now);
  stir(*qp, {});
}

void Host::stir(Qp& qp, Duration wait) {
  if (std::exchange(qp.is_stirred, true)) return;
  if (stirred_.empty()) fabric_.clock.at(fabric_.clock.now() + wait, *this, answer_timer);
  stirred_.push_back(qp.connection.context().number);
}

// Acks and repairs go at once. New data waits its turn.
void Host::answer() {
  for (const uint32_t number : stirred_) {
    Qp* const qp = find(number);
    if (qp == nullptr) continue;
    qp->is_stirred = false;
    qp->connection.acknowledge(*this);
    qp->connection.transmit(fabric_.clock.now(), *this, 0);
    review(*qp);
  }
  stirred_.clear();
}

void Host::send() {
  Qp* const qp = find(ready_.front());
  ready_.pop_front();
  if (qp != nullptr) {
    qp->is_ready = false;
    qp->connection.transmit(fabric_.clock.now(), *this, options_.turn);
    review(*qp);
  }
  is_sending_ = !ready_.empty();
  if (is_sending_) fabric_.clock.at(busy_until_, *this, send_timer);
}

void Host::review(Qp& qp) {
  const uint32_t number = qp.connection.context().number;
  if (!qp.is_ready && qp.connection.can_send()) {
    qp.is_ready = true;
    ready_.push_back(number);
    if (!std::exchange(is_sending_, true)) fabric_.clock.at(busy_until_, *this, send_timer);
  }
  if (const Time deadline = qp.connection.deadline(); deadline < qp.armed_for) {
    qp.armed_for = deadline;
    fabric_.clock.at(deadline, *this, number);
  }
}

}  // namespace metaroce::sim
