// The sending end of a flow: which packet each FSN carries, and which are lost (§4.4.1, §4.6).
#pragma once

#include <array>
#include <optional>

#include "transport/core/ring.hpp"
#include "transport/metaroce/context.hpp"
#include "transport/metaroce/outbox.hpp"

namespace metaroce::protocol {

// Why a packet is sent again under its FSN.
enum class Resend : uint8_t { sack, timeout, probe, hrnr };

struct Sent {
  enum class State : uint8_t { in_flight, lost, settled };

  Piece piece;
  uint32_t stamp = 0;  // Of its latest transmission.
  uint8_t tag = 0;
  bool is_response = false;
  State state = State::in_flight;
  Resend cause = Resend::sack;
  Ticket ticket = 0;  // Of its only transmission.
};

struct Losses {
  uint32_t packets = 0;
  uint32_t in_runs = 0;  // Of those, the ones among three or more in a row: the mark of a full queue.
  uint32_t stamp = 0;    // Of the last of them.
};

// Packets that have an FSN and no answer.
struct Unsettled {
  uint32_t in_flight = 0;
  uint32_t lost = 0;
};

class TxFlow {
 public:
  // It keeps `totals` up to date, for all the flows of its QP.
  explicit TxFlow(Unsettled& totals) : totals_(&totals) {}

  wire::Fsn una() const { return una_; }
  wire::Fsn next() const { return una_ + sent_.size(); }
  bool is_empty() const { return sent_.empty(); }
  uint32_t in_flight() const { return in_flight_; }
  uint32_t lost() const { return lost_; }
  // How many new FSNs the receiver has room for.
  uint32_t room() const;
  // Whether an FSN may have come round since a packet with this timestamp left.
  bool may_have_wrapped(uint32_t stamp, Time now) const { return time_of(stamp, now) <= laps_[0]; }

  // So that the next `add` cannot fail.
  void make_room() { sent_.spare(); }
  void add(const Sent& sent, Time now);
  // Null unless the FSN is still unsettled.
  const Sent* find(wire::Fsn fsn) const;

  // Settles what an ack covers, and calls `acknowledged` or `refused` for each packet that is news.
  template <class Acknowledged, class Refused>
  void apply(const wire::Ack& ack, Acknowledged acknowledged, Refused refused);
  // Marks the holes that the ack shows, each only once between timeouts.
  Losses detect_losses(const wire::Ack& ack, const Context& context, uint32_t window);
  // Returns how many packets it marked.
  uint32_t time_out(const Profile& profile, Time now);
  void probe_tail(Time now);
  // After an HRNR every request goes again, when the wait is over.
  void withdraw_requests();

  // The oldest packet that waits to be sent again.
  std::optional<wire::Fsn> next_lost(bool responses_only) const;
  void resent(wire::Fsn fsn, Time now);
  // Gives up on an FSN. The UNA field takes the receiver past it (§4.9).
  void abandon(wire::Fsn fsn);
  template <class Predicate>
  void abandon_if(Predicate is_unwanted) {
    for (uint32_t i = 0; i < sent_.size(); ++i) {
      if (sent_[i].state != Sent::State::settled && is_unwanted(sent_[i]))
        set_state(sent_[i], Sent::State::settled);
    }
    drop_settled();
  }
  void trim() { sent_.trim(); }

 private:
  void set_state(Sent& sent, Sent::State state);
  bool mark_lost(uint32_t index, Resend cause);
  void drop_settled();

  Unsettled* totals_;
  Ring<Sent> sent_;
  wire::Fsn una_;
  wire::Fsn peer_next_;  // The receiver's cumulative FSN + 1, which trails `una_` after a BRNR.
  uint32_t cursor_ = 0;  // snd.cur, counted from `una_`.
  uint32_t in_flight_ = 0;
  uint32_t lost_ = 0;
  // Since a timeout: what was sent before this is lost, if anything sent after it gets through.
  std::optional<uint32_t> timed_out_at_;
  std::optional<uint32_t> probed_at_;
  bool resend_is_lost_ = false;
  std::array<Time, 2> laps_{Time::min(), Time::min()};  // When the last two quarters of the FSN space began.
};

template <class Acknowledged, class Refused>
void TxFlow::apply(const wire::Ack& ack, Acknowledged acknowledged, Refused refused) {
  const wire::Fsn first_bit = ack.cumulative + 1;
  if (peer_next_ < first_bit) peer_next_ = first_bit;
  const int lead = first_bit - una_;
  const int count = ack.max - una_ + 1;
  const auto settle = [&](auto is_covered, auto& tell) {
    for (int i = 0; i < count; ++i) {
      if (sent_[i].state == Sent::State::settled || !is_covered(i)) continue;
      tell(sent_[i]);
      set_state(sent_[i], Sent::State::settled);
    }
  };
  settle([&](int i) { return i < lead || ack.received.test(i - lead); }, acknowledged);
  if (ack.status == wire::AckStatus::brnr) settle([&](int i) { return ack.refused.test(i - lead); }, refused);
  drop_settled();
}

}  // namespace metaroce::protocol
