#include "transport/metaroce/handshake.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "transport/metaroce/receiver.hpp"

namespace metaroce::protocol {
namespace {

using wire::ControlType;

constexpr Duration first_interval = std::chrono::milliseconds(4);
constexpr uint32_t interval_doublings = 6;
// These take a second, which is also how long a packet is taken to live.
constexpr uint32_t questions_in_vain = 9;

// A QP's later lives send under other numbers, so the check of §5.2.4 stops the packets of earlier ones. The
// number keeps its third byte, by which an answer finds its process, and leaves the top bit clear.
uint32_t source_in_life(uint32_t number, uint32_t life) {
  if (life == 0) return number;
  return ((life - 1) % 127 + 1) << 24 | (number & 0xFF0000) | ((number + (life - 1) / 127) & 0xFFFF);
}

}  // namespace

uint32_t Lives::begin(uint32_t next_peer, bool counts_all) {
  const auto known = std::span(recent_).first(std::min<size_t>(count_, recent_.size()));
  const bool is_repeat = counts_all || count_ > known.size() || std::ranges::count(known, next_peer) != 0;
  recent_[count_ % recent_.size()] = next_peer;
  ++count_;
  return is_repeat ? count_ - 1 : 0;
}

void refuse_hello(const wire::Base& base, const wire::Hello& hello, const wire::Route& route,
                  Output& output) {
  const auto bytes = wire::to_bytes({.echo = hello.nonce});
  send_packet(output, route, base.reply(wire::Opcode::control),
              wire::Control{.type = ControlType::hello_reply, .payload = bytes});
}

Handshake::Handshake(Context& context, const Planes& planes, Lives& lives)
    : context_(context),
      planes_(planes),
      lives_(lives),
      nonce_(++context.nic.next_nonce),
      life_(lives.begin(context.peer, context.profile.transport == Protocol::mrc)),
      is_repeat_(life_ != 0),
      peer_source_(context.peer) {
  const wire::Address& address = planes.path(0).remote;
  if (lives.peer != context.peer || lives.address != address) lives.verdict = Verdict::pending;
  lives.peer = context.peer;
  lives.address = address;
  peer_is_ours_ = lives.verdict == Verdict::ours;
  if (lives.verdict != Verdict::pending && !peer_is_ours_) life_ = 0;
  has_question_ = life_ != 0;
  context.source = source_in_life(context.number, life_);
  context.agreement = {.is_open = life_ == 0};
}

bool Handshake::also_knows(const wire::Address& address) const {
  for (size_t plane = 1; plane < planes_.size(); ++plane) {
    if (planes_.path(plane).remote == address) return true;
  }
  return std::ranges::count(confirmed_, address) != 0;
}

// Until one of its packets has been taken, the peer may be reset and come again.
bool Handshake::may_pair_with(const wire::Hello& hello) const {
  if (!is_committed_) return hello.life >= peer_life_;
  return hello.life == peer_life_ && (peer_nonce_ == 0 || peer_nonce_ == hello.nonce);
}

Handshake::News Handshake::receive(const wire::Control& control, const wire::Hello& hello,
                                   const wire::Route& route, Output& output) {
  Agreement& agreement = context_.agreement;
  const wire::Path& path = route.path;
  if (control.type == ControlType::echo_reply) {
    if (hello.nonce != nonce_ || agreement.is_ours()) return News::none;
    return conclude(Verdict::foreign);
  }
  const bool is_question = control.type == ControlType::echo;
  const bool is_fresh = hello.echo == nonce_;
  const bool is_known = !context_.is_rc || knows(path.remote);
  peer_is_ours_ |= is_fresh;
  if (!hello.is_ready) return is_fresh && !agreement.is_ours() ? News::not_ready : News::none;
  if (!may_pair_with(hello)) {
    if (is_question && is_known) {
      refuse_hello({.dest_qp = context_.number, .source_qp = context_.peer}, hello,
                   reply_route(route, context_.profile), output);
    }
    return News::none;
  }

  News news = News::none;
  const bool has_sound_mtu = std::has_single_bit(hello.mtu) && hello.mtu >= 256 && hello.mtu <= 8192;
  if (has_sound_mtu && (is_fresh || (is_known && agreement.is_open && !agreement.is_ours()))) {
    agreement.mtu = hello.mtu;
    agreement.marks_last = hello.marks_last;
  }
  if (is_fresh) {
    if (!is_known && confirmed_.size() < max_planes) confirmed_.push_back(path.remote);
    peer_nonce_ = hello.nonce;
    peer_life_ = hello.life;
    peer_source_ = source_in_life(context_.peer, hello.life);
    agreement.orders_writes = hello.orders_writes;
    agreement.speaks_mrc = hello.speaks_mrc;
    news = conclude(Verdict::ours);
  }
  if (!is_question) return news;

  agreement.has_heard_hello = peer_is_ours_ = true;
  const bool is_paired = hello.nonce == peer_nonce_ && (is_known || is_fresh);
  const ControlType type = is_paired ? ControlType::hello_reply : ControlType::echo;
  wants_all_paths_ |= !is_known && !is_fresh;
  if (hello.wants_all_paths || (!is_known && !is_fresh)) {
    send_on_all_paths(type, hello.nonce, output);
  } else {
    send(type, hello.nonce, path, output);
  }
  wants_all_paths_ = false;
  return news;
}

Handshake::News Handshake::conclude(Verdict verdict) {
  Agreement& agreement = context_.agreement;
  agreement.verdict = verdict;
  if (verdict == Verdict::ours) {
    agreement.has_heard_hello = true;
    has_question_ = wants_all_paths_;
  } else if (verdict == Verdict::silent && peer_is_ours_) {
    return News::none;  // Only a hello can open the way to one of ours.
  } else if (!agreement.is_open) {
    life_ = 0;
    context_.source = context_.number;
  }
  lives_.verdict = verdict;
  return std::exchange(agreement.is_open, true) ? News::none : News::opened;
}

Handshake::News Handshake::transmit(Output& output, bool is_needed, bool is_sending) {
  const Agreement& agreement = context_.agreement;
  const bool is_useful = !is_settled() && (is_needed || (is_sending && agreement.is_useful));
  const bool has_question = std::exchange(has_question_, false) && agreement.verdict != Verdict::foreign;
  if ((!is_useful && !has_question) || context_.now < ask_at_) return News::none;

  const bool gives_up = agreement.verdict == Verdict::pending && questions_ >= questions_in_vain;
  const News news = gives_up ? conclude(Verdict::silent) : News::none;
  if (wants_all_paths_) {
    send_on_all_paths(ControlType::echo, peer_nonce_, output);
  } else {
    send(ControlType::echo, peer_nonce_, planes_.path(planes_.home(questions_)), output);
  }
  wants_all_paths_ = false;
  ask_at_ = context_.now + first_interval * (1U << std::min(questions_++, interval_doublings));
  return news;
}

void Handshake::send(ControlType type, uint64_t echo, const wire::Path& path, Output& output) {
  const auto bytes = wire::to_bytes({.nonce = nonce_,
                                     .echo = echo,
                                     .life = life_,
                                     .mtu = static_cast<uint16_t>(context_.mtu),
                                     .is_ready = true,
                                     .orders_writes = context_.keeps_rc_order(),
                                     .marks_last = context_.profile.send_last,
                                     .wants_all_paths = wants_all_paths_,
                                     .speaks_mrc = context_.profile.transport == Protocol::mrc});
  send_packet(output, {path, context_.nic.next_entropy++, static_cast<uint8_t>(context_.profile.ack_dscp)},
              context_.control_base(),
              wire::Control{.type = type, .timestamp = timestamp(context_.now), .payload = bytes});
}

void Handshake::send_on_all_paths(ControlType type, uint64_t echo, Output& output) {
  for (size_t plane = 0; plane < planes_.size(); ++plane) send(type, echo, planes_.path(plane), output);
}

}  // namespace metaroce::protocol
