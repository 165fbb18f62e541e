#include "transport/psp/handshakes.hpp"

#include <algorithm>

#include "transport/wire/big_endian.hpp"
#include "transport/wire/qp_number.hpp"

namespace metaroce::psp {
namespace {

using namespace std::chrono_literals;
using protection::Keying;
using protection::Mismatch;
using Kind = Keying::Kind;

constexpr core::Duration first_repeat = 4ms, longest_repeat = 256ms, patience = 5s;
// What has not been authenticated gets this much work: one hello or notice a millisecond, after a burst.
constexpr core::Duration credit_cost = 1ms, most_credit = 1s;
constexpr size_t most_servers = 1024;

uint32_t receiver_in(const Offer& offer) {
  return wire::receiver_of(wire::load<uint32_t>(offer, 0) & 0xffffff);
}

}  // namespace

void Turn::send(const wire::Route& route, wire::Bytes packet) const {
  const uint32_t receiver = wire::receiver_of(wire::load<uint32_t>(packet, 4));
  std::ranges::copy(
      packet, output.reserve({{route.path, route.entropy, route.dscp}, receiver}, packet.size()).begin());
  output.commit();
}

bool Handshakes::spend_credit(core::Time now) {
  credit_from_ = std::max(credit_from_, now - most_credit);
  if (credit_from_ + credit_cost > now) return false;
  credit_from_ += credit_cost;
  return true;
}

void Handshakes::notify(Keying message, const wire::Route& route, const Turn& turn) {
  message.source_qp = own_qp_;
  if (spend_credit(turn.now)) turn.send(route, message.write());
}

void Handshakes::start(const PeerName& peer, const wire::Route& route, const Turn& turn) {
  const auto [client, is_new] = clients_.try_emplace(peer, Client{route, turn.now + patience});
  if (is_new) begin(peer, client->second, turn);
}

void Handshakes::begin(const PeerName& peer, Client& client, const Turn& turn) {
  client.awaited = {};
  draw_random(std::as_writable_bytes(std::span(&client.id, 1)));
  client.tls = std::make_unique<Tls>(ring_, ring_.for_attempt(client.refusals));
  client.tls->advance({});
  client.sent = Keying{Kind::hello, peer.second, own_qp_, client.id, client.tls->take_output()}.write();
  client.awaited = Kind::answer;
  transmit(client, turn);
}

// Each try takes another path.
void Handshakes::transmit(Client& client, const Turn& turn) {
  client.repeat_at =
      turn.now + std::min(first_repeat * (1U << std::min(client.repeats++, 16U)), longest_repeat);
  turn.send(client.route, client.sent);
  ++client.route.entropy;
}

core::Time Handshakes::expire(const Turn& turn) {
  std::erase_if(servers_, [&](const auto& each) { return turn.now >= each.second.forget_at; });
  std::erase_if(clients_, [&](const auto& each) { return turn.now >= each.second.give_up_at; });
  core::Time next = servers_.empty() ? core::never : turn.now + patience;
  for (auto& [peer, client] : clients_) {
    if (turn.now >= client.repeat_at)
      client.awaited == Kind{} ? begin(peer, client, turn) : transmit(client, turn);
    next = std::min(next, client.repeat_at);
  }
  return next;
}

std::optional<Agreement> Handshakes::receive(const Keying& message, const wire::Route& route,
                                             const Turn& turn) {
  if (message.kind == Kind::finish) return finish(message, route, turn);
  if (message.kind != Kind::hello || message.is_returned) return as_client(message, turn);
  accept(message, route, turn);
  return std::nullopt;
}

std::optional<Agreement> Handshakes::as_client(const Keying& message, const Turn& turn) {
  const auto found = std::ranges::find(clients_, message.id, [](const auto& each) { return each.second.id; });
  if (found == clients_.end()) return std::nullopt;
  auto& [peer, client] = *found;
  if (message.is_returned) {
    complain_(peer.first, Mismatch::peer_has_no_key);
    return std::nullopt;
  }
  if (message.kind == Kind::wrong_key && client.awaited == Kind::answer) {
    ++turn.counters.handshakes_refused;
    client.awaited = {};
    ++client.refusals % ring_.size() != 0 ? begin(peer, client, turn)
                                          : complain_(peer.first, Mismatch::wrong_key);
  }
  if (message.kind != client.awaited || client.awaited == Kind{}) return std::nullopt;
  // Unless all goes well, it begins again when the timer runs out.
  client.awaited = {};
  if (client.tls->advance(message.data) != Tls::Progress::complete) return std::nullopt;
  if (message.kind == Kind::answer) {
    if (!client.tls->write(inbounds_.add(client.tls->key_name(), turn.now))) return std::nullopt;
    client.sent =
        Keying{Kind::finish, message.source_qp, own_qp_, client.id, client.tls->take_output()}.write();
    client.awaited = Kind::done;
    client.repeats = 0;
    transmit(client, turn);
    return std::nullopt;
  }
  Agreement agreement{.asked = peer, .key_name = client.tls->key_name()};
  if (!client.tls->read(agreement.offer)) return std::nullopt;
  agreement.receiver = receiver_in(agreement.offer);
  clients_.erase(found);
  return agreement;
}

void Handshakes::accept(const Keying& hello, const wire::Route& route, const Turn& turn) {
  if (!spend_credit(turn.now)) return;
  if (const auto known = servers_.find(hello.id); known != servers_.end())
    return turn.send(route, known->second.sent);
  auto tls = std::make_unique<Tls>(ring_, std::nullopt);
  const bool is_refused = tls->advance(hello.data) == Tls::Progress::failed;
  const std::vector<std::byte> flight = tls->take_output();
  if (is_refused || flight.empty()) {
    ++turn.counters.handshakes_refused;
    complain_(route.path.remote, Mismatch::wrong_key);
    return turn.send(route, Keying{Kind::wrong_key, hello.source_qp, own_qp_, hello.id}.write());
  }
  if (servers_.size() == most_servers)
    servers_.erase(
        std::ranges::min_element(servers_, {}, [](const auto& each) { return each.second.forget_at; }));
  Server server{std::move(tls), Keying{Kind::answer, hello.source_qp, own_qp_, hello.id, flight}.write(),
                turn.now + patience};
  turn.send(route, servers_.emplace(hello.id, std::move(server)).first->second.sent);
}

std::optional<Agreement> Handshakes::finish(const Keying& message, const wire::Route& route,
                                            const Turn& turn) {
  const auto found = servers_.find(message.id);
  if (found == servers_.end()) return std::nullopt;
  if (!found->second.tls) {
    if (spend_credit(turn.now)) turn.send(route, found->second.sent);
    return std::nullopt;
  }
  auto node = servers_.extract(found);
  Server& server = node.mapped();
  const std::unique_ptr<Tls> tls = std::move(server.tls);
  Agreement agreement{.key_name = tls->key_name()};
  if (tls->advance(message.data) != Tls::Progress::complete || !tls->read(agreement.offer) ||
      !tls->write(inbounds_.add(tls->key_name(), turn.now))) {
    return std::nullopt;
  }
  agreement.receiver = receiver_in(agreement.offer);
  agreement.asked = {route.path.remote, agreement.receiver};
  server.sent = Keying{Kind::done, agreement.receiver, own_qp_, message.id, tls->take_output()}.write();
  turn.send(route, server.sent);
  servers_.insert(std::move(node));
  credit_from_ -= credit_cost;  // This one had the key.
  return agreement;
}

}  // namespace metaroce::psp
