// The requester's half of reliable delivery (§7.4): sprays packets, learns which have arrived, and resends.
#pragma once

#include <queue>

#include "transport/core/limit.hpp"
#include "transport/core/rtt.hpp"
#include "transport/mrc/entropies.hpp"
#include "transport/mrc/nscc.hpp"
#include "transport/mrc/requester.hpp"

namespace metaroce::mrc {

class Sender {
 public:
  Sender(Context& context, Requester& requester, std::vector<wire::Path> paths)
      : context_(context),
        requester_(requester),
        entropies_(context, std::move(paths)),
        nscc_(context, entropies_.paths().size()) {}

  void start_at(Psn psn) { start_ = psn; }
  // Work has come after a rest.
  void restart_timer() { timer_from_ = context_.now; }
  void transmit(Output& output, Allowance allowance);
  Demand demand() const;

  void receive(const Bth& bth, const Ack& ack, Output& output);
  void receive(const Bth& bth, const Sack& sack, Output& output);
  void receive(const Bth& bth, const Nack& nack);

  void expire();
  void trim();

  Entropies& entropies() { return entropies_; }
  // To look at.
  const Entropies& entropies() const { return entropies_; }
  const Nscc& nscc() const { return nscc_; }
  const Rtt& rtt() const { return rtt_; }
  uint32_t in_flight() const { return packets_in_flight_; }
  Limit limit(Time now) const { return limits_.usual(now); }

 private:
  // Packets are numbered from 0 here, with no wrap.
  using Number = uint64_t;

  struct Sent {
    enum class State : uint8_t { in_flight, lost, arrived };

    Piece piece;
    Time at;
    uint64_t order = 0;  // Counts all that the QP sends, resends and probes included.
    Ticket ticket = 0;
    uint16_t size = 0;
    Entropies::Index entropy = 0;
    uint8_t resends = 0;
    uint8_t nacks = 0;  // With no progress between them.
    State state = State::lost;
  };
  struct Resend {
    Number number;
    uint64_t order;
  };

  Number end() const { return acked_ + sent_.size(); }
  Sent& at(Number number) { return sent_[number - acked_]; }
  const Sent& at(Number number) const { return sent_[number - acked_]; }
  // From the oldest packet that has no transport ACK.
  int32_t offset_of(Psn psn) const { return psn - (start_ + static_cast<int64_t>(acked_)); }
  Sent* find(int32_t offset) {
    return offset >= 0 && std::cmp_less(offset, sent_.size()) ? &sent_[offset] : nullptr;
  }

  // sender.cpp
  bool has_room() const;
  bool has_new() const;
  bool fits_run(uint32_t ahead = 0) const;
  void send_new(Output& output, bool is_last_allowed);
  void resend(Number number, Output& output);
  void emit(Number number, Entropies::Index entropy, bool asks_for_ack, Output& output);
  void probe(Entropies::Index entropy, bool has_heard_nothing, Output& output);
  uint32_t run_length() const;

  // sender_acks.cpp
  void heard();
  void progressed();
  void acknowledge(int32_t packets, Output& output);
  void refused(Duration backoff);
  std::optional<Duration> take_trigger(const Bth& bth, const Sack& sack, Output& output);
  std::optional<Duration> take_probe_reply(const Sack& sack);
  void follow_mark(Entropies::Index entropy, Sack::Mark mark);
  void arrived(Sent& sent, Output& output);
  void delivered(Entropies::Index entropy, uint64_t order, Duration rtt);
  void missing(int32_t offset);
  void count_nack(Sent& sent);
  void note_lag(Duration lag);
  Duration lag() const;
  void take_for_lost(Number number);
  void land(Sent& sent, Sent::State state);
  Duration since(Time time) const { return std::max(context_.now - context_.waited - time, Duration(1)); }

  // sender_timers.cpp
  void tidy();
  Duration rto() const;
  Duration ack_timeout() const;
  Time loss_deadline(Number number) const;
  Time loss_deadline() const;
  Time probe_deadline() const;
  Time timeout_deadline() const;
  Time deadline() const;
  bool has_spent(uint32_t retries) const;
  void presume_lost(Number number);
  void time_out();

  Context& context_;
  Requester& requester_;
  Entropies entropies_;
  Nscc nscc_;
  Rtt rtt_;
  LimitMeter limits_;

  Psn start_;
  Ring<Sent> sent_;
  Number acked_ = 0;              // All before this have their transport ACK,
  Number cumulative_ = 0;         // all before this have arrived,
  Number oldest_ = 0;             // and none before this is on its first way.
  std::optional<Sent> unsacked_;  // The one before `acked_`, if its transport ACK has overtaken its SACK.
  Ring<Resend> resent_;
  std::priority_queue<Number, std::vector<Number>, std::greater<>> lost_;
  uint64_t bytes_in_flight_ = 0;
  uint32_t packets_in_flight_ = 0;
  uint32_t newly_arrived_ = 0;  // Bytes that NSCC has yet to hear of.

  uint64_t order_ = 0;
  uint64_t delivered_ = 0;  // The latest order that is known to have got through.
  Duration delivered_rtt_{0};
  Duration lag_{0};  // The most by which one path has lately been slower than another.
  Time lag_at_;
  // Packets in a row take one entropy value, so that they leave as one batch.
  Entropies::Index current_ = 0;
  uint32_t left_in_run_ = 0;
  Entropies::Index proven_ = 0;  // That of the latest delivery.
  mutable Duration new_rtt_ = Duration::max();

  Time active_at_;  // The latest packet sent or answer heard.
  Time progressed_at_;
  Time timer_from_;
  Time paused_until_ = Time::min();
  Time refused_until_ = Time::min();
  uint32_t probes_ = 0;   // Since the peer was last heard.
  uint32_t retries_ = 0;  // Since the last progress.
  uint32_t refusals_ = 0;
  bool is_silent_ = false;
  bool owes_probes_ = false;
  bool owes_retry_ = false;
};

}  // namespace metaroce::mrc
