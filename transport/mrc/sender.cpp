#include "transport/mrc/sender.hpp"

#include <algorithm>

namespace metaroce::mrc {

bool Sender::has_room() const {
  return context_.terms.is_open && context_.now >= paused_until_ && nscc_.can_send(bytes_in_flight_);
}

bool Sender::has_new() const {
  return requester_.ready() && sent_.size() < context_.window() && refusals_ == 0 && !is_silent_;
}

// A run waits until all of it fits, or acks would cut each into batches of a few packets. `ahead` packets
// are about to be sent.
bool Sender::fits_run(uint32_t ahead) const {
  return nscc_.can_send(bytes_in_flight_, ahead + (left_in_run_ != 0 ? 1 : run_length()));
}

void Sender::transmit(Output& output, Allowance allowance) {
  if (context_.now >= paused_until_) paused_until_ = Time::min();
  if (!context_.terms.is_open) return;
  if (allowance.may_repair && std::exchange(owes_retry_, false) && !sent_.empty())
    resend(cumulative_ != end() && requester_.holds(at(cumulative_).piece) ? cumulative_ : acked_, output);
  for (tidy(); allowance.may_repair && !lost_.empty() && has_room(); tidy()) resend(lost_.top(), output);
  for (; allowance.packets != 0 && lost_.empty() && has_room() && has_new() && fits_run();
       --allowance.packets)
    send_new(output, allowance.packets == 1);

  // Two, since either may take the very path that has failed.
  if (std::exchange(owes_probes_, false)) {
    for (int i = 0; i < 2; ++i) probe(entropies_.next(), true, output);
  }
  if (!sent_.empty() && context_.now >= entropies_.probe_at())
    entropies_.for_each_to_probe([&](Entropies::Index entropy) { probe(entropy, false, output); });
  tidy();
  limits_.note(refusals_ != 0              ? Limit::rnr
               : !requester_.ready()       ? Limit::program
               : !fits_run() || !has_new() ? Limit::window
               : allowance.is_contended    ? Limit::budget
                                           : Limit::cpu,
               context_.now);
}

// As many as fill a batch, but few enough that each window covers all the paths.
uint32_t Sender::run_length() const {
  constexpr uint32_t batch_bytes = 65'400, batch_packets = 64, least_runs = 12;
  const uint32_t runs = std::max<uint32_t>(least_runs, entropies_.paths().size());
  const uint32_t fits = batch_bytes / (write_size(Opcode::write_middle, context_.mtu) + 4);
  return std::clamp(nscc_.packets() / runs, 1U, std::min(fits, batch_packets));
}

void Sender::send_new(Output& output, bool is_last_allowed) {
  Sent& sent = sent_.spare();
  if (sent_.empty()) progressed();
  sent = {.piece = requester_.take()};
  sent_.push();
  if (left_in_run_ == 0 || !entropies_.is_active(current_)) {
    current_ = entropies_.next_for_data();
    left_in_run_ = run_length();
  }
  --left_in_run_;
  // §7.5.2: the last packet before a pause asks for an answer.
  emit(end() - 1, current_, is_last_allowed || !fits_run(1) || !has_new(), output);
}

// It takes the value that has just been seen to work, unless that is the one that has failed it (§7.4.4).
void Sender::resend(Number number, Output& output) {
  Sent& sent = at(number);
  if (!requester_.holds(sent.piece)) return;
  Resend& entry = resent_.spare();
  const bool is_proven = !is_silent_ && proven_ != sent.entropy && entropies_.is_active(proven_);
  if (sent.resends != UINT8_MAX) ++sent.resends;
  ++context_.counters.resent;
  const Entropies::Index entropy = is_proven ? proven_ : entropies_.next();
  emit(number, entropy != sent.entropy ? entropy : entropies_.next(), true, output);
  entry = {number, sent.order};
  resent_.push();
}

void Sender::emit(Number number, Entropies::Index entropy, bool asks_for_ack, Output& output) {
  Sent& sent = at(number);
  Bth bth = context_.bth(start_ + static_cast<int64_t>(number));
  bth.ack_request = asks_for_ack;
  bth.is_resent = sent.resends != 0;
  Write write;
  const uint32_t payload_size = requester_.describe(sent.piece, bth, write);
  const size_t size = write_size(bth.opcode, payload_size);
  Unsealed room = output.reserve(entropies_.route(entropy), context_.peer, size, !bth.is_resent);
  room.payload = write_headers(room.packet, bth, write, payload_size);
  if (!requester_.fill(sent.piece, room))
    return requester_.fail(sent.piece.message, Status::local_protection);
  const Ticket ticket = output.commit();

  sent.at = active_at_ = context_.now;
  sent.order = ++order_;
  sent.ticket = bth.is_resent ? 0 : ticket;
  sent.size = nominal_size(size);
  if (sent.state == Sent::State::in_flight) entropies_.count_in_flight(sent.entropy, -1);
  sent.entropy = entropy;
  if (sent.state == Sent::State::lost) {
    sent.state = Sent::State::in_flight;
    bytes_in_flight_ += sent.size;
    ++packets_in_flight_;
  }
  if (sent.state == Sent::State::in_flight) entropies_.count_in_flight(entropy, 1);
  ++entropies_[entropy].traffic.sent;
  ++context_.counters.data_sent;
  ++context_.counters.mrc_data_sent;
  if (!bth.is_resent) context_.counters.bytes_sent += payload_size;
}

// §7.4.6. The ID holds the value's index, and above it a count.
void Sender::probe(Entropies::Index entropy, bool has_heard_nothing, Output& output) {
  Entropies::Value& value = entropies_[entropy];
  value.probe_id = ((value.probe_id >> 12) + 1) << 12 | entropy;
  value.probe_order = ++order_;
  value.probed_at = context_.now;
  ++context_.counters.mrc_probes_sent;
  Bth bth = context_.bth({});
  bth.ack_request = has_heard_nothing;
  send(output, entropies_.route(entropy), bth,
       Probe{value.probe_id, static_cast<uint16_t>(context_.number), static_cast<uint16_t>(context_.peer)});
}

Demand Sender::demand() const {
  return {.deadline = deadline(),
          .can_send = owes_retry_ || (has_room() && (!lost_.empty() || (has_new() && fits_run()))),
          .is_retrying = is_silent_,
          .packets_in_flight = packets_in_flight_,
          .bytes_in_flight = bytes_in_flight_,
          .round_trip = std::exchange(new_rtt_, Duration::max())};
}

void Sender::trim() {
  sent_.trim();
  resent_.trim();
  if (lost_.empty()) lost_ = {};
}

}  // namespace metaroce::mrc
