// One life of one end of an MRC QP: the whole protocol, with no socket, thread or clock.
#pragma once

#include "transport/mrc/responder.hpp"
#include "transport/mrc/sender.hpp"

namespace metaroce::mrc {

// For packets to a QP that does not exist, or does not speak MRC.
void answer_strangers(const Arrival& arrival, const Profile& profile, Counters& counters, Output& output);

class Connection final : public Transport {
 public:
  // With 1 to 16 paths, one for each plane. `first` is the PSN that the peer starts at.
  Connection(const Context& context, std::vector<wire::Path> paths, Psn first)
      : context_(context), sender_(context_, requester_, std::move(paths)), responder_(context_, first) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Before the first post.
  void start_at(Psn psn) { sender_.start_at(psn); }
  void set_terms(const Terms& terms) { context_.terms = terms; }
  void set_local_ports(uint16_t ready) { sender_.entropies().set_local_ports(ready); }

  // The caller fills every part of the entry that `prepare` gives, with a Write, and then posts it.
  SendWork& prepare() { return requester_.prepare(); }
  void post(Time now);
  // Flushes the Writes. The owner flushes the receives, and tells the program.
  void fail(Failure failure);
  // The peer is known to take no MRC, so the oldest Write need not wait for its retries.
  void give_up();
  std::optional<Failure> failure() const { return failure_; }

  bool receive(const Arrival& arrival, Time now, Output& output) override;
  void serve(Time now, Output& output, Allowance allowance) override;
  Demand demand() const override;
  void expire(Time now) override;
  void hurry() override { responder_.part(); }

  // To look at.
  bool has_heard_peer() const { return has_heard_peer_; }
  const Context& context() const { return context_; }
  const Requester& requester() const { return requester_; }
  const Sender& sender() const { return sender_; }
  const Responder& responder() const { return responder_; }

 private:
  bool admits(const Bth& bth, bool is_from_peer);
  void receive(const Packet& packet, size_t size, const wire::Route& route, Output& output);
  void touch(Time now);
  void settle();

  Context context_;
  Requester requester_{context_};
  Sender sender_;
  Responder responder_;
  std::optional<Failure> failure_;
  bool has_heard_peer_ = false;
  Time trim_at_ = never;
};

}  // namespace metaroce::mrc
