// An RC QP whose Writes go by MRC. MRC has no other verbs, so the rest stay on the QP's MetaRoCE connection,
// which also keeps the receives and tells one life from the next.
//
// Only one of the two has requests at a time. One for the other waits until those have completed, which
// keeps RC's order.
#pragma once

#include "transport/metaroce/connection.hpp"
#include "transport/mrc/connection.hpp"
#include "transport/nic/mrc_port.hpp"

namespace metaroce::nic {

class DualConnection final : public core::Transport, private mrc::Owner {
 public:
  // `rest` has one tag, whose host is `host`, and is connected while this lives. `is_strict`: it is not used
  // for any request.
  DualConnection(protocol::Connection& rest, core::TagHost& host, MrcPort& port,
                 const protocol::Peering& peering, uint32_t first_psn, bool is_strict, core::Time now);

  // Why a request cannot be carried, or null.
  const char* refusal(core::Operation operation) const;
  // The caller fills every part of the entry that `prepare` gives, and then posts it.
  core::SendWork& prepare(core::Operation operation);
  void post(core::Time now);
  bool is_peer_without_mrc() const {
    return rest_.context().agreement.is_ours() && !rest_.context().agreement.speaks_mrc;
  }
  bool is_drained() const { return writes_.requester().is_drained(); }
  bool awaits_receive() const { return writes_.responder().awaits_receive(); }

  // This takes MetaRoCE's packets, and `writes` takes MRC's.
  bool receive(const core::Arrival& arrival, core::Time now, core::Output& output) override;
  void serve(core::Time now, core::Output& output, core::Allowance allowance) override;
  core::Demand demand() const override;
  void expire(core::Time now) override;
  void hurry() override;
  void gather_flows() override { rest_.gather_flows(); }

  mrc::Connection& writes() { return writes_; }
  const mrc::Connection& writes() const { return writes_; }

 private:
  enum class Queue : uint8_t { writes, rest, waiting };

  std::optional<uint64_t> take_receive() override { return tag_.responder.withdraw_receive(); }
  bool admits(const wire::Address& source) override;
  void doubt_life() override { rest_.handshake().ask_for_life(); }

  Queue queue_for(core::Operation operation) const;
  core::SendWork& entry_of(Queue queue);
  void post(Queue queue, core::Time now);
  void reconcile(core::Time now);
  void pass_terms();

  protocol::Connection& rest_;
  protocol::Tag& tag_;
  MrcPort& port_;
  const bool is_strict_;
  mrc::Connection writes_;
  core::Ring<core::SendWork> waiting_;
  Queue prepared_ = Queue::waiting;
  bool has_written_ = false;
};

}  // namespace metaroce::nic
