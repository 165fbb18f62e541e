#include "transport/metaroce/sender.hpp"

#include <algorithm>
#include <utility>

namespace metaroce::protocol {
namespace {

// What one UDP_SEGMENT call can carry.
constexpr uint32_t batch_bytes = 65000, batch_packets = 64;
// A flow with room keeps its turn for several batches, since each turn costs an ack.
constexpr uint32_t batches_in_turn = 8;

std::vector<Flow> make_flows(size_t count, Unsettled& totals) {
  std::vector<Flow> flows;
  flows.reserve(count);
  while (flows.size() < count) flows.push_back({TxFlow(totals)});
  return flows;
}

}  // namespace

Sender::Sender(Context& context, Tags& tags, Planes& planes, const metaroce_cc* algorithm, Peer& peer)
    : context_(context),
      tags_(tags),
      planes_(planes),
      peer_(peer),
      flows_(make_flows(std::max<size_t>(context.profile.tx_flows, planes.size()), unsettled_)),
      window_(context, flows_.size(), planes.size()),
      controller_(context, algorithm, flows_),
      batch_(std::min<uint32_t>(batch_packets, batch_bytes / (context.mtu + context.overhead()))) {
  for (size_t i = 0; i < flows_.size(); ++i) {
    flows_[i].entropy = context.nic.next_entropy++;
    flows_[i].plane = planes.home(i);
  }
  // With an odd stride, the first flows of many QPs use every source port.
  if (flows_.size() % 2 == 0) ++context.nic.next_entropy;
  adjust_pacer();
}

bool Sender::is_ready(size_t outbox) const {
  const bool responses = outbox % 2 != 0;
  // An HRNR holds only what this end began (§4.2.2).
  return (responses || !is_held()) && tags_.all()[outbox / 2]->outbox(responses).ready();
}

bool Sender::has_outbox_ready() const {
  return std::ranges::any_of(tags_.all(), [&](Tag* tag) {
    return (!is_held() && tag->requester.ready()) || tag->outbox(true).ready();
  });
}

// These two are inline because GCC returns an optional through memory, which stalls the processor.
inline std::optional<size_t> Sender::ready_outbox() const {
  const size_t count = 2 * tags_.all().size();
  for (size_t i = 0, outbox = outbox_; i < count; ++i, ++outbox) {
    if (outbox >= count) outbox = 0;
    if (is_ready(outbox)) return outbox;
  }
  return std::nullopt;
}

// AWND (§6.1.1), or 0 if it is better to wait for more.
uint32_t Sender::room(size_t index) const {
  const Flow& flow = flows_[index];
  const auto window = std::max<uint32_t>(std::min(window_.of(index), 1U),
                                         static_cast<float>(window_.of(index)) * flow.signals.share);
  // What an HRNR has turned back must leave room for responses, which the peer may be waiting for (§4.2.2).
  const uint32_t used = flow.tracker.in_flight() + (is_held() ? 0 : flow.tracker.lost());
  if (used >= window) return 0;
  // A flow runs dry before it goes back to its own plane, so that its packets stay in order.
  const size_t home = planes_.home(index);
  if (used != 0 && flow.plane != home && planes_.is_working(home)) return 0;
  // Filling each slot as it opens would break the batches up for good.
  if (used != 0 && window - used < std::min(batch_, window / 4)) return 0;
  return std::min(window - used, flow.tracker.room());
}

inline std::optional<size_t> Sender::open_flow() const {
  for (size_t i = 0, flow = flow_; i < flows_.size(); ++i, ++flow) {
    if (flow >= flows_.size()) flow = 0;
    if (room(flow) != 0) return flow;
  }
  return std::nullopt;
}

bool Sender::can_send() const {
  if (is_dormant_) return false;
  for (size_t i = 0; unsettled_.lost != 0 && i < flows_.size(); ++i) {
    if (may_resend(i)) return true;
  }
  return can_send_new();
}

Demand Sender::demand() const {
  const uint32_t packets = is_dormant_ ? 0 : in_flight();
  return {.can_send = can_send(),
          .is_retrying = is_retrying_,
          .packets_in_flight = packets,
          .bytes_in_flight = uint64_t{packets} * packet_size_,
          .round_trip = sampled_at_ == context_.now ? rtt_.latest : Duration::max()};
}

void Sender::note_limit(bool is_contended) {
  Limit limit = Limit::program;
  if (has_outbox_ready()) {
    const Limit of_window = window_.total() >= window_.limit() ? Limit::rate_hint : Limit::window;
    limit = !can_send_new() ? of_window : is_contended ? Limit::budget : Limit::cpu;
  } else if (is_held() ||
             std::ranges::any_of(tags_.all(), [](Tag* tag) { return tag->requester.awaits_receive(); })) {
    limit = Limit::rnr;
  }
  limits_.note(limit, context_.now);
}

bool Sender::can_send_new() const {
  return has_outbox_ready() && context_.now >= pacer_.ready_at() && (window_.is_starting() || open_flow());
}

bool Sender::may_resend(size_t index) const {
  const TxFlow& tracker = flows_[index].tracker;
  if (window_.parameters.paces_resends != 0 && is_paced()) return false;
  const auto fsn = tracker.next_lost(is_held());
  // A lost packet cannot move to another flow, and its own may have lost most of its window with it.
  const bool may_borrow = flows_[index].signals.delay_limit_ns != INT64_MAX && in_flight() < window_.total();
  // A timer's packets go whatever the window (§4.5.3), and so does one packet of a flow that has none.
  return fsn && (may_borrow || tracker.in_flight() < std::max(window_.of(index), 1U) ||
                 flows_[index].timeouts != 0 || tracker.find(*fsn)->cause == Resend::probe);
}

uint32_t Sender::transmit(Output& output, uint32_t budget, bool may_repair) {
  send_echoes(output);
  if (is_dormant_ && has_requests()) resume();
  if (is_dormant_) return 0;
  for (size_t i = 0; may_repair && unsettled_.lost != 0 && i < flows_.size(); ++i) {
    while (flows_[i].tracker.lost() != 0 && may_resend(i)) resend(output, i);
  }
  const uint32_t sent = budget != 0 && has_outbox_ready() ? send_new(output, budget) : 0;
  note_waiting();
  return sent;
}

uint32_t Sender::send_new(Output& output, uint32_t budget) {
  const Time now = context_.now;
  if (is_idle()) {
    if (!awaits_response() && wait_ != Wait::for_turn) progress();
    held_since_ = never;
    if (!window_.is_starting() && now >= end_of(context_.profile.fast_start_idle, last_sent_)) {
      window_.enter_fast_start();
    }
    busy_since_ = now;
  }
  const Duration round_trip = rtt_.is_known() ? rtt_.smoothed : context_.profile.default_rtt;
  if (window_.is_starting() && now - busy_since_ > round_trip) window_.exit_fast_start();
  desired_rate_ = desired_rate();

  uint32_t sent = 0;
  while (sent < budget && now >= pacer_.ready_at() && has_outbox_ready()) {
    if (window_.is_starting()) {
      const size_t flow = window_.grant();
      sent += send_run(output, flow, std::min(flows_[flow].tracker.room(), 1U));
      continue;
    }
    const auto flow = open_flow();
    // The end of a budget is no reason to send part of a batch.
    if (!flow || (sent != 0 && budget - sent < batch_)) break;
    if (*flow != flow_) turn_ = 0;
    uint32_t count = std::min({room(*flow), budget - sent, batches_in_turn * batch_});
    if (count > batch_) count -= count % batch_;
    count = send_run(output, *flow, count);
    sent += count;
    turn_ += count;
    flow_ = *flow;
    if (turn_ >= batches_in_turn * batch_ || room(*flow) == 0 || is_paced()) {
      flow_ = (*flow + 1) % flows_.size();
      turn_ = 0;
    }
  }
  return sent;
}

uint32_t Sender::send_run(Output& output, size_t index, uint32_t count) {
  Flow& flow = flows_[index];
  steer(index);
  uint32_t sent = 0;
  auto current = ready_outbox();
  while (current && sent < count && context_.now >= pacer_.ready_at()) {
    outbox_ = *current;
    Tag& tag = *tags_.all()[outbox_ / 2];
    const bool is_response = outbox_ % 2 != 0;
    Outbox& outbox = tag.outbox(is_response);
    flow.tracker.make_room();
    Sent packet{outbox.take(), timestamp(context_.now), tag.number(), is_response};
    current = ready_outbox();
    if (!outbox.holds(packet.piece)) continue;

    Draft draft;
    outbox.describe(packet.piece, draft);
    pacer_.sent(draft.payload_size + context_.overhead(), context_.now);
    const bool ends_run = !current || sent + 1 == count || context_.now < pacer_.ready_at();
    // Fast start's runs are of one packet, so there the end of a burst counts instead.
    const bool goes_on = window_.is_starting() && current && window_.of(index) != 1 &&
                         window_.of(index) < context_.profile.fast_start_burst && planes_.size() == 1;
    wire::Meth& meth = draft.data.meth;
    meth.fsn = flow.tracker.next();
    meth.ack_request = (ends_run && !goes_on) || wants_ack(index, draft);
    if (!emit(output, index, packet, draft)) break;

    flow.tracker.add(packet, context_.now);
    flow.may_probe = true;
    context_.counters.bytes_sent += draft.payload_size;
    ++sent;
  }
  // A window that holds a whole turn is large enough while another flow has room.
  flow.is_limited = current && flow.tracker.in_flight() + batch_ > window_.of(index) &&
                    (window_.of(index) < batches_in_turn * batch_ || !open_flow());
  // A controller that grows the window paces by it.
  flow.is_limited |= current && is_paced() && flow.signals.gain != 0 && context_.profile.rate_limit_mbps == 0;
  ++outbox_;
  return sent;
}

// §4.2.1
bool Sender::wants_ack(size_t index, const Draft& draft) const {
  const bool is_small = !window_.is_starting() && window_.of(index) < context_.profile.ack_small_window;
  // Where packets are being lost, so are the few that ask, and their acks.
  const bool is_lossy = context_.counters.data_sent < lossy_until_;
  return draft.payload_size < context_.mtu || is_small || is_lossy ||
         flows_[index].unrequested + 1 >= std::max(window_.total() / 8, context_.profile.ack_small_window);
}

void Sender::resend(Output& output, size_t index) {
  Flow& flow = flows_[index];
  const wire::Fsn fsn = *flow.tracker.next_lost(is_held());
  Sent packet = *flow.tracker.find(fsn);
  const Outbox* const outbox = outbox_of(packet);
  if (outbox == nullptr) return flow.tracker.abandon(fsn);

  Draft draft;
  outbox->describe(packet.piece, draft);
  wire::Meth& meth = draft.data.meth;
  meth.fsn = fsn;
  meth.ack_request = meth.retransmission = true;
  meth.timeout = packet.cause == Resend::timeout;
  steer(index);
  if (!emit(output, index, packet, draft)) return flow.tracker.abandon(fsn);

  flow.tracker.resent(fsn, context_.now);
  // A repair seldom waits for the pacer, but new data makes up for it.
  pacer_.sent(draft.payload_size + context_.overhead(), context_.now);
  Counters& counters = context_.counters;
  ++counters.resent;
  if (packet.cause == Resend::sack) ++counters.resent_by_sack;
  if (packet.cause == Resend::timeout) ++counters.resent_by_timeout;
  if (packet.cause == Resend::probe) ++counters.tail_probes;
}

bool Sender::emit(Output& output, size_t index, Sent& sent, Draft& draft) {
  Flow& flow = flows_[index];
  Tag& tag = *tags_.find(sent.tag);
  wire::Meth& meth = draft.data.meth;
  meth.una = flow.tracker.una();
  meth.tag = sent.tag;
  meth.rate_hint = desired_rate_;
  meth.timestamp = timestamp(context_.now);

  const size_t size = wire::packet_size(draft.opcode, draft.payload_size);
  Unsealed room = output.reserve(latest_route_, context_.peer, size, !meth.retransmission);
  room.payload =
      wire::write_headers(room.packet, context_.base(draft.opcode, index), draft.data, draft.payload_size);
  if (Outbox& outbox = tag.outbox(sent.is_response); !outbox.fill(sent.piece, room)) {
    // A program frees its buffer once the peer says that it has read it, and only the ack may be missing. An
    // empty copy gets that ack from a peer that has the data, and fails the read of one that has not.
    if (context_.is_rc && sent.is_response && meth.retransmission) {
      draft.payload_size = 0;
      return emit(output, index, sent, draft);
    }
    outbox.give_up(sent.piece);
    tag.settle();
    return false;
  }
  sent.ticket = output.commit();

  ++context_.counters.data_sent;
  tally(flow, &Traffic::sent, 1);
  packet_size_ = size;
  flow.unrequested = meth.ack_request ? 0 : flow.unrequested + 1;
  if (flow.sent_at != context_.now || flow.expires == never) flow.expires = context_.now + timeout(flow);
  last_sent_ = flow.sent_at = context_.now;
  return true;
}

// Gives the flow a plane that works, and a new source port if it is coming back into use.
void Sender::steer(size_t index) {
  Flow& flow = flows_[index];
  const size_t home = planes_.home(index);
  size_t plane = flow.plane;
  uint16_t entropy = flow.entropy;
  if (flow.tracker.is_empty()) {
    if (std::exchange(flow.is_retired, false)) entropy = context_.nic.next_entropy++;
    if (planes_.is_working(home)) plane = home;
  }
  if (!planes_.is_usable(plane)) plane = planes_.fail_over(plane);
  if (plane != flow.plane) ++context_.counters.plane_changes;
  flow.change_path(plane, entropy);
  latest_route_ = route(plane, flow.entropy);
}

wire::Route Sender::route(size_t plane, uint16_t entropy) const {
  return {planes_.path(plane), entropy, static_cast<uint8_t>(context_.profile.data_dscp)};
}

void Sender::send_echoes(Output& output) {
  for (size_t plane = 0; echoes_due_ != 0; ++plane, echoes_due_ >>= 1) {
    if ((echoes_due_ & 1) == 0) continue;
    const auto waiting =
        std::ranges::find_if(tags_.all(), [](Tag* tag) { return tag->requester.awaits_response(); });
    const wire::Echo echo{.tag = waiting != tags_.all().end() ? (*waiting)->number() : uint8_t{0},
                          .flows = static_cast<uint16_t>(flows_.size()),
                          .active_ports = planes_.active_port_set()};
    send_packet(
        output, route(plane, context_.nic.next_entropy++), context_.control_base(),
        wire::Control{.type = wire::ControlType::echo, .timestamp = timestamp(context_.now), .echo = echo});
  }
}

// Null if the packet's message is no more.
Outbox* Sender::outbox_of(const Sent& sent) const {
  Tag* const tag = tags_.find(sent.tag);
  if (tag == nullptr) return nullptr;
  Outbox& outbox = tag->outbox(sent.is_response);
  return outbox.holds(sent.piece) ? &outbox : nullptr;
}

uint64_t Sender::backlog() const {
  uint64_t packets = 0;
  for (Tag* tag : tags_.all()) packets += tag->outbox(false).backlog() + tag->outbox(true).backlog();
  return packets;
}

// §8.2.1
uint32_t Sender::desired_rate() const {
  const uint64_t capacity = context_.nic.link_gbps * planes_.size();
  if (backlog() <= std::max(window_.total(), 1U)) return 0;
  if (window_.is_starting() || !rtt_.is_known()) return std::max<uint64_t>(capacity, 1);
  const uint64_t gbps = uint64_t{window_.total()} * context_.mtu * 8 / rtt_.smoothed.count();
  return std::clamp<uint64_t>(gbps, 1, capacity != 0 ? capacity : UINT16_MAX);
}

void Sender::trim() {
  for (Flow& flow : flows_) flow.tracker.trim();
}

}  // namespace metaroce::protocol
