#include "transport/mrc/responder.hpp"

#include <algorithm>
#include <utility>

namespace metaroce::mrc {
namespace {

// The end of a Write, which a program may poll. It is stored last, in rising order.
constexpr uint64_t tail_size = 512;
// §7.5.2. A sender of ours pays as much for a SACK as for data, and asks for one whenever it must pause.
constexpr uint32_t sack_threshold = 16 << 10, sack_threshold_of_ours = 64 << 10, least_counted_size = 1 << 10;
constexpr uint16_t udp_length_of_nack = 8 + 12 + 20 + 4;
// How long an immediate with no receive waits to learn whether the peer is one of ours.
constexpr Duration wait_for_terms = std::chrono::milliseconds(200);

uint8_t rnr_code_of(Duration backoff) {
  uint8_t code = 1;
  while (code < 32 && rnr_timer_of(code) < backoff) ++code;
  return code % 32;
}

}  // namespace

void Responder::receive(const Bth& bth, const Write& write, size_t size, const wire::Route& route,
                        Output& output) {
  route_ = route;
  if (!admits(bth, write, output)) return;
  Counters& counters = context_.counters;
  const int32_t offset = bth.psn - expected_;
  if (has(offset)) {
    ++counters.drop_duplicate;
    counters.spurious_resends_received += bth.is_resent ? 1 : 0;
    note(bth, write, output);
    owes_sack_ = owes_ack_ = true;
    if (context_.terms.peer != Terms::Peer::ours) ++entropy_;
    return;
  }
  if (!take(offset, bth, write)) {
    ++counters.drop_early;
    return send_nack(bth, write, Nack::Reason::no_buffer, output);
  }
  ++counters.data_received;
  ++counters.mrc_data_received;
  counters.bytes_received += write.payload.size();
  counters.necessary_resends_received += bth.is_resent ? 1 : 0;
  counters.ce_received += route_.ecn == wire::Ecn::congestion ? 1 : 0;
  received_bytes_ += nominal_size(size);

  ++arrived_;
  while (has(static_cast<int32_t>(gapless_))) ++gapless_;
  if (has_immediate(bth.opcode)) ++immediates_;
  if (immediates_ > context_.profile.mrc_immediates) fail(Ack::invalid_request);
  advance();
  note(bth, write, output);
}

// §6.3.1
bool Responder::admits(const Bth& bth, const Write& write, Output& output) {
  has_begun_ = has_news_ = true;
  const int32_t offset = bth.psn - expected_;
  if (std::cmp_greater_equal(offset, gapless_ + context_.window())) {
    ++context_.counters.drop_out_of_window;
  } else if (is_stopped_ && offset >= 0) {
    if (!nak_) nak_ = Ack::operational_error;
    owes_ack_ = true;
  } else if (std::cmp_greater_equal(offset, context_.window())) {
    send_nack(bth, write, Nack::Reason::no_bitmap, output);
  } else {
    return true;
  }
  return false;
}

Responder::Slot& Responder::slot_at(uint32_t offset) {
  slots_.reserve(offset + 1);
  while (slots_.size() <= offset) slots_.push().state = Slot::State::missing;
  return slots_[offset];
}

// False: it has come early, and there is no room for it.
bool Responder::take(uint32_t offset, const Bth& bth, const Write& write) {
  Slot& slot = slot_at(offset);
  slot.address = write.address;
  slot.key = write.key;
  slot.length = write.length;
  slot.immediate = write.immediate;
  slot.opcode = bth.opcode;
  slot.solicited = bth.solicited;
  if (!is_sound(bth.opcode, write)) {
    slot.state = Slot::State::faulty;
    slot.nak = Ack::invalid_request;
  } else if (may_place(offset, slot, write.payload.size())) {
    place(slot, write.payload);
  } else {
    if (!slot.held.push(share_, 0, write.payload)) return false;
    slot.state = Slot::State::held;
    ++context_.counters.held_early;
  }
  return true;
}

// Table 6-14's length errors.
bool Responder::is_sound(Opcode opcode, const Write& write) const {
  const uint32_t mtu = context_.mtu;
  if (!is_write(opcode) || write.length > max_message_size) return false;
  if (starts_message(opcode) && ends_message(opcode))
    return write.length <= mtu && write.payload.size() == write.length;
  return write.length > mtu &&
         write.payload.size() == (ends_message(opcode) ? (write.length - 1) % mtu + 1 : mtu);
}

bool Responder::may_place(uint32_t offset, const Slot& slot, size_t size) const {
  if (offset == 0 || size == 0 || !context_.profile.rc_ordering) return true;
  return offset < packets_left_ && message_end_ - slot.address >= size + tail_size;
}

void Responder::place(Slot& slot, wire::Bytes payload) {
  slot.state = Slot::State::placed;
  if (payload.empty()) return;
  // The first packet has the whole message checked, so that one that is out of bounds changes nothing.
  const bool is_first = starts_message(slot.opcode);
  const uint64_t left = is_first                    ? slot.length
                        : ends_message(slot.opcode) ? payload.size()
                                                    : message_end_ - slot.address;
  const size_t body = std::min<uint64_t>(payload.size(), std::max(left, tail_size) - tail_size);
  TagHost& host = context_.host;
  std::byte* const target =
      host.find(slot.key, slot.address, is_first ? slot.length : payload.size(), Access::remote_write);
  if (target != nullptr && host.copy(target, payload.data(), body) &&
      (body == payload.size() || host.copy_rising(target + body, &payload[body], payload.size() - body))) {
    return;
  }
  slot.state = Slot::State::faulty;
  slot.nak = Ack::access_error;
}

void Responder::advance() {
  while (gapless_ != 0 && !is_stopped_) {
    Slot& slot = slots_.front();
    if (slot.state == Slot::State::held) {
      place(slot, slot.held.front().payload());
      slot.held.clear();
    }
    if (slot.state == Slot::State::faulty) {
      if (has_immediate(slot.opcode) && slot.nak == Ack::access_error) complete(slot);
      return fail(slot.nak);
    }
    if (has_immediate(slot.opcode) && !complete(slot)) {
      owes_ack_ |= !awaits_receive();
      starved_since_ = std::min(starved_since_, context_.now);
      // §6.3.3: MRC has no RNR retries. Two ends of ours keep RC's.
      if (context_.now >= deadline()) fail(Ack::operational_error);
      return;
    }
    if (starts_message(slot.opcode)) {
      packets_left_ = context_.packets_in(slot.length);
      message_end_ = slot.address + slot.length;
    }
    packets_left_ = ends_message(slot.opcode) ? 0 : std::max(packets_left_, 1U) - 1;
    if (ends_message(slot.opcode)) {
      ++msn_;
      owes_ack_ = true;
    }
    slots_.pop();
    --gapless_;
    --arrived_;
    expected_ = expected_ + 1;
  }
}

// False: there is no receive.
bool Responder::complete(const Slot& slot) {
  const auto receive = context_.owner.take_receive();
  if (!receive) return false;
  starved_since_ = never;
  --immediates_;
  context_.host.complete(
      {.id = *receive,
       .operation = Operation::write,
       .status = slot.state == Slot::State::placed ? Status::success : Status::local_access,
       .length = slot.length,
       .immediate = slot.immediate,
       .is_receive = true,
       .solicited = slot.solicited,
       .has_immediate = true});
  return true;
}

Time Responder::deadline() const {
  if (!awaits_receive() || context_.terms.peer == Terms::Peer::ours) return never;
  return starved_since_ + (context_.terms.peer == Terms::Peer::unknown ? wait_for_terms : Duration{});
}

void Responder::fail(uint8_t nak) {
  nak_ = nak;
  owes_ack_ = true;
  stop();
}

std::optional<Failure> Responder::failure() const {
  if (!nak_) return std::nullopt;
  return nak_ == Ack::invalid_request ? Failure::peer_invalid
         : nak_ == Ack::access_error  ? Failure::peer_access
                                      : Failure::fatal;
}

void Responder::stop() {
  is_stopped_ = true;
  starved_since_ = never;
  for (uint32_t i = 0; i < slots_.size(); ++i) slots_[i].held.clear();
}

// It is never placed, and does not count as arrived (§7.5.3).
void Responder::receive_trimmed(const Bth& bth, const Write& write, bool is_last_hop,
                                const wire::Route& route, Output& output) {
  route_ = route;
  ++context_.counters.mrc_trimmed;
  if (!admits(bth, write, output)) return;
  if (has(bth.psn - expected_)) {
    owes_ack_ = true;
  } else {
    has_seen_trim_ = true;
    owes_sack_ |= unreported_bytes_ != 0;
    send_nack(bth, write, is_last_hop ? Nack::Reason::trimmed_last_hop : Nack::Reason::trimmed, output);
  }
}

// The answer shows the whole window, in as many SACKs as that takes, since earlier ones may have been lost.
void Responder::receive(const Bth& bth, const Probe& probe, const wire::Route& route, Output& output) {
  route_ = route;
  ++context_.counters.mrc_probes_received;
  if (bth.ack_request || context_.terms.peer != Terms::Peer::ours) ++entropy_;
  const Sack sack{.reflection = reflect(probe.timestamp),
                  .answers_probe = true,
                  .trigger_offset = static_cast<int16_t>(probe.id)};
  for (uint32_t top = gapless_ + sack_span - 2;; top += sack_span) {
    send_sack(sack, expected_ + top, false, output);
    if (top + 1 >= slots_.size()) break;
  }
  owes_ack_ |= has_begun_;
}

// §7.5.2
void Responder::note(const Bth& bth, const Write& write, Output& output) {
  if (std::cmp_greater_equal(bth.psn - expected_, gapless_) && !unreported_.add(bth.psn)) {
    owes_sack_ = true;
    send_due_sack(output);
    unreported_.add(bth.psn);
  }
  trigger_ = bth;
  timestamp_ = write.timestamp;
  unreported_bytes_ += std::max<uint32_t>(write.payload.size(), least_counted_size);
  const bool is_gapless = gapless_ == arrived_;
  const bool is_ours = context_.terms.peer == Terms::Peer::ours;
  if (bth.is_resent && is_gapless) has_seen_trim_ = false;
  owes_sack_ |= bth.ack_request || bth.is_resent || has_seen_trim_ || route_.ecn == wire::Ecn::congestion ||
                unreported_bytes_ >= (is_ours ? sack_threshold_of_ours : sack_threshold) ||
                (is_gapless && owes_sack_when_gapless_);
  owes_sack_when_gapless_ = !is_gapless && (owes_sack_when_gapless_ || bth.ack_request);
  owes_ack_ |= bth.ack_request && is_gapless;
  // Or a later packet would become the trigger, and the sender would not learn which copy this was.
  if (bth.is_resent) send_due_sack(output);
}

void Responder::send_due_sack(Output& output) {
  if (!std::exchange(owes_sack_, false)) return;
  const int32_t offset = trigger_.psn - (expected_ + gapless_ - 1);
  const Sack sack{.reflection = reflect(timestamp_),
                  .trigger_offset = static_cast<int16_t>(std::max(offset, INT16_MIN))};
  bool is_sent = false;
  for (const auto& [low, high] : unreported_.ranges()) {
    if (std::cmp_less(high - expected_, gapless_)) continue;
    send_sack(sack, high, trigger_.is_resent, output);
    is_sent = true;
  }
  if (!is_sent) send_sack(sack, expected_ + slots_.size() - 1, trigger_.is_resent, output);
  unreported_.clear();
  unreported_bytes_ = 0;
}

// §7.5.2.1
Reflection Responder::reflect(std::optional<uint16_t> timestamp) const {
  return {uint32_t{route_.flow_label} << 16 | route_.entropy, static_cast<uint16_t>(context_.peer),
          static_cast<uint16_t>(context_.number), timestamp.value_or(0)};
}

wire::Route Responder::way_back() const {
  return {route_.path, entropy_, static_cast<uint8_t>(context_.profile.ack_dscp), wire::Ecn::not_capable};
}

// The bitmap ends at `top`, or starts at the cumulative PSN.
void Responder::send_sack(Sack sack, Psn top, bool is_resent, Output& output) {
  const int32_t last = static_cast<int32_t>(gapless_) - 1;
  const int32_t base = std::max(last, top - expected_ - sack_span + 1);
  for (int32_t bit = 0; bit < sack_span && std::cmp_less(base + bit, slots_.size()); ++bit)
    sack.bitmap |= uint64_t{has(base + bit)} << bit;
  sack.mark = route_.ecn == wire::Ecn::congestion ? Sack::Mark::skip_once : Sack::Mark::none;
  sack.cumulative = expected_ + last;
  sack.bitmap_offset = static_cast<int16_t>(base - last);
  sack.out_of_order = arrived_ - gapless_;
  sack.received = (received_bytes_ + 255) / 256;
  Bth bth = context_.bth(sack.answers_probe ? Psn{} : sack.cumulative);
  bth.is_resent = is_resent;
  ++context_.counters.mrc_sacks_sent;
  send(output, way_back(), bth, sack);
}

void Responder::send_nack(const Bth& bth, const Write& write, Nack::Reason reason, Output& output) {
  Bth answer = context_.bth(bth.psn);
  answer.is_resent = bth.is_resent;
  ++context_.counters.mrc_nacks_sent;
  wire::Route route = way_back();
  // §7.5.5.6. Only a link that sees trimmed packets can send such a length.
  if (context_.trimming.is_used && route_.udp_length > udp_length_of_nack)
    route.udp_length = route_.udp_length;
  send(output, route, answer, Nack{reflect(write.timestamp), reason, bth.psn});
}

void Responder::serve(Output& output) {
  if (awaits_receive()) advance();
  if (std::exchange(is_parting_, false)) {
    wire::Route route = way_back();
    for (int copy = 0; copy < parting_acks; ++copy, ++route.entropy) send_ack({.msn = msn_}, route, output);
  }
  if (!std::exchange(owes_ack_, false)) return;
  Counters& counters = context_.counters;
  Ack ack{.msn = msn_};
  if (nak_) {
    ack = {Ack::Kind::nak, *nak_, msn_};
    ++(nak_ == Ack::invalid_request ? counters.naks_sent_invalid
       : nak_ == Ack::access_error  ? counters.naks_sent_access
                                    : counters.naks_sent_operational);
  } else if (awaits_receive() && context_.terms.peer == Terms::Peer::ours) {
    ack = {Ack::Kind::rnr, rnr_code_of(context_.attributes.rnr_backoff), msn_};
    ++counters.brnr_sent;
  }
  send_ack(ack, way_back(), output);
}

void Responder::send_ack(const Ack& ack, const wire::Route& route, Output& output) {
  ++context_.counters.acks_sent;
  send(output, route, context_.bth(ack.kind == Ack::Kind::ack ? expected_ - 1 : expected_), ack);
}

}  // namespace metaroce::mrc
