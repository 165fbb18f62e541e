#include "transport/psp/psp.hpp"

#include <algorithm>

#include "transport/protection/mcrc.hpp"
#include "transport/wire/big_endian.hpp"
#include "transport/wire/qp_number.hpp"

namespace metaroce::psp {
namespace {

using namespace std::chrono_literals;
using protection::Keying;

constexpr uint64_t bytes_for_key = uint64_t{256} << 30;
constexpr core::Duration sweep_interval = 1s, idle_limit = Inbounds::idle_limit / 2, longest_wait = 5s;
// A service may move to another process, and a slot that was empty may find an owner.
constexpr core::Duration stand_in_lasts = 50ms;
constexpr core::Duration least_between_renewals = 100ms;
constexpr uint32_t any_slot = 0xff0000;  // No process has it, so a ping may keep whichever answered.
constexpr size_t most_waiting = 1024, most_waiting_bytes = 8 << 20;
constexpr size_t most_in_inbox = 1024, largest_keying = 1024;
constexpr size_t base_header = 12;

}  // namespace

Psp::Psp(const Options& options)
    : slot_(options.slot),
      key_lifetime_(options.key_lifetime),
      ring_(options),
      inbounds_(options),
      handshakes_(options.slot, ring_, inbounds_,
                  [this](const wire::Address& peer, protection::Mismatch what) { on_mismatch(peer, what); }) {
}

void Psp::refresh(core::Time now) try { ring_.refresh(now); } catch (const std::bad_alloc&) {
  return;  // The next time will do.
}

bool Psp::encrypt(const link::Destination& to, wire::Bytes packet, std::span<std::byte> sealed) try {
  const PeerName name{to.route.path.remote, to.receiver};
  if (latest_ == nullptr || latest_->first != name) latest_ = &*peers_.try_emplace(name).first;
  Peer& peer = latest_->second;
  peer.route = to.route;
  peer.was_used = true;
  if (peer.association) return peer.association->encrypt(packet, sealed);
  hold(peer, to, packet);
  return false;
} catch (const std::bad_alloc&) {
  return false;
}

void Psp::hold(Peer& peer, const link::Destination& to, wire::Bytes packet) {
  deadline_ = {};
  if (peer.waiting.empty()) wanted_.emplace_back(to.route.path.remote, to.receiver);
  if (peer.waiting.size() == most_waiting || waiting_bytes_ > most_waiting_bytes) return;
  peer.waiting.push_back({to.route, {packet.begin(), packet.end()}});
  waiting_bytes_ += packet.size();
}

std::vector<Psp::Packet> Psp::take_waiting(Peer& peer) {
  for (const Packet& packet : peer.waiting) waiting_bytes_ -= packet.bytes.size();
  return std::exchange(peer.waiting, {});
}

std::span<const wire::Bytes> Psp::open(const link::Batch& batch, core::Counters& counters) {
  size_t count = 0;
  std::span<std::byte> room(clear_);
  batch.for_each([&](wire::Bytes sealed) {
    if (sealed.size() <= overhead || !has_psp_header(sealed) || sealed.size() > room.size())
      return refuse(sealed, batch.route, counters);
    const auto packet = room.first(sealed.size() - overhead);
    Inbound* const association = inbounds_.find(spi_of(sealed));
    const auto verdict =
        association != nullptr ? association->decrypt(sealed, packet) : Inbound::Verdict::forged;
    if (verdict == Inbound::Verdict::sound) {
      inbounds_.note_use();
      opened_[count++] = packet;
      room = room.subspan(packet.size());
    } else if (verdict == Inbound::Verdict::replayed) {
      ++counters.drop_replayed;
    } else {
      ++(association != nullptr ? counters.drop_bad_icv : counters.drop_unknown_spi);
      note(sealed.first(header_size), batch.route);
    }
  });
  return std::span(opened_).first(count);
}

void Psp::refuse(wire::Bytes packet, const wire::Route& route, core::Counters& counters) {
  const bool is_whole = packet.size() >= base_header + protection::mcrc_size && protection::is_intact(packet);
  if (is_whole) packet = packet.first(packet.size() - protection::mcrc_size);
  if (is_whole && packet.size() <= largest_keying && Keying::read(packet)) return note(packet, route);
  ++counters.drop_unprotected;
  if (is_whole) note(packet.first(base_header), route);
}

void Psp::note(wire::Bytes packet, const wire::Route& route) {
  if (inbox_.size() == most_in_inbox) return;
  inbox_.push_back({route, {packet.begin(), packet.end()}});
  deadline_ = {};
}

void Psp::serve(core::Time now, link::Batcher& output, core::Counters& counters) {
  const Turn turn{now, output, counters};
  deadline_ = now + 10ms;  // In case memory runs out.
  if (sweep_at_ == core::never) sweep_at_ = now + sweep_interval;
  for (const Packet& packet : std::exchange(inbox_, {})) handle(packet, turn);
  for (; !stand_ins_.empty() && stand_ins_.begin()->first <= now; stand_ins_.erase(stand_ins_.begin())) {
    const auto peer = peers_.find(stand_ins_.begin()->second);
    if (peer != peers_.end() && peer->second.receiver != peer->first.second) peer->second.association.reset();
  }
  for (; !wanted_.empty(); wanted_.pop_back()) {
    Peer& peer = peers_[wanted_.back()];
    if (peer.association) continue;
    peer.agreed_at = peer.used_at = now;
    handshakes_.start(wanted_.back(), peer.route, turn);
  }
  if (now >= sweep_at_) sweep(turn);
  deadline_ = std::min(
      {sweep_at_, handshakes_.expire(turn), stand_ins_.empty() ? core::never : stand_ins_.begin()->first});
}

void Psp::handle(const Packet& packet, const Turn& turn) {
  const auto message = Keying::read(packet.bytes);
  if (has_psp_header(packet.bytes)) {
    handshakes_.notify({Keying::Kind::unknown_spi, sender_of(packet.bytes) << 16, 0, spi_of(packet.bytes)},
                       packet.route, turn);
  } else if (!message) {
    on_mismatch(packet.route.path.remote, protection::Mismatch::peer_has_no_key);
    handshakes_.notify({Keying::Kind::key_needed, wire::load<uint32_t>(packet.bytes, 8) & 0xffffff},
                       packet.route, turn);
  } else if (message->kind == Keying::Kind::unknown_spi) {
    renew(packet.route.path.remote, message->id, turn);
  } else if (const auto agreement = handshakes_.receive(*message, packet.route, turn)) {
    ++turn.counters.handshakes;
    install(*agreement, turn);
  }
}

// The peer may have restarted. Anyone can say so, and the association therefore stays until there is another.
void Psp::renew(const wire::Address& host, uint64_t spi, const Turn& turn) {
  for (auto peer = peers_.lower_bound({host, 0}); peer != peers_.end() && peer->first.first == host; ++peer) {
    const auto& association = peer->second.association;
    if (association && association->spi() == spi &&
        turn.now - peer->second.agreed_at > least_between_renewals)
      handshakes_.start(peer->first, peer->second.route, turn);
  }
}

void Psp::install(const Agreement& agreement, const Turn& turn) {
  Key key{};
  std::ranges::copy(std::span(agreement.offer).last(key.size()), key.begin());
  Peer& peer = peers_[agreement.asked];
  if (agreement.receiver != agreement.asked.second && agreement.asked.second != any_slot)
    stand_ins_.emplace(turn.now + stand_in_lasts, agreement.asked);
  peer.association.emplace(wire::load<uint32_t>(agreement.offer, 0), key, slot_);
  peer.key_name = agreement.key_name;
  peer.receiver = agreement.receiver;
  peer.agreed_at = peer.used_at = turn.now;
  for (const Packet& packet : take_waiting(peer)) {
    const auto sealed =
        turn.output.reserve({packet.route, agreement.asked.second}, packet.bytes.size() + overhead);
    if (peer.association->encrypt(packet.bytes, sealed)) turn.output.commit();
  }
}

void Psp::sweep(const Turn& turn) {
  sweep_at_ = turn.now + sweep_interval;
  for (auto& [name, peer] : peers_) {
    const bool was_used = std::exchange(peer.was_used, false);
    if (was_used) peer.used_at = turn.now;
    const KeyRing::Standing standing = ring_.standing(peer.key_name);
    if (standing == KeyRing::Standing::gone) peer.association.reset();
    if (turn.now - peer.agreed_at > longest_wait) take_waiting(peer);
    // The process that answered a ping may have ended.
    const bool is_due = !peer.association || standing == KeyRing::Standing::retired ||
                        name.second == any_slot || peer.association->bytes() > bytes_for_key ||
                        turn.now - peer.agreed_at > key_lifetime_;
    if (was_used && is_due) handshakes_.start(name, peer.route, turn);
  }
  latest_ = nullptr;
  std::erase_if(peers_, [&](const auto& each) { return turn.now - each.second.used_at > idle_limit; });
  inbounds_.sweep(ring_, turn.now);
  if (peers_.empty() && inbounds_.empty()) sweep_at_ = core::never;
}

}  // namespace metaroce::psp
