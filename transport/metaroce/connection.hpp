// One end of a QP: the whole protocol, with no socket, thread or clock.
#pragma once

#include <memory>

#include "transport/metaroce/ack_delay.hpp"
#include "transport/metaroce/handshake.hpp"
#include "transport/metaroce/peer_clock.hpp"
#include "transport/metaroce/receiver.hpp"
#include "transport/metaroce/sender.hpp"

namespace metaroce::protocol {

// What a QP needs to be ready to receive.
struct Peering {
  uint32_t peer = 0;
  uint32_t mtu = 1024;
  std::vector<wire::Path> paths;  // 1 to `max_planes`.
  bool paired = true;             // See Planes.
  const metaroce_cc* controller = nullptr;
  Peer* shared = nullptr;  // If other QPs send to the same process. It must outlast this life.
};

class Connection final : public Transport {
 public:
  Connection(Nic& nic, uint32_t number, bool is_rc, const Profile& profile)
      : context_{{}, nic, number, is_rc, profile} {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // A QP has at least one tag whenever anything else is asked of it.
  Tag& add_tag(uint8_t number, TagHost& host, ReceiveQueue::Source source = ReceiveQueue::Source::own);
  void remove_tag(uint8_t number) { tags_.remove(number); }
  const Tags& tags() const { return tags_; }
  // Not to be changed while connected.
  Profile& profile() { return context_.profile; }
  Attributes& attributes() { return context_.attributes; }

  void connect(const Peering& peering, Time now);
  bool is_connected() const { return wiring_ != nullptr; }
  // Brings a tag back that was reset while the others went on (§5.3.3).
  void restart(Tag& tag, Time now);
  void set_paused(bool paused);
  void fail(Failure failure);
  void reset();
  void set_local_ports(uint16_t ready);

  // Each posts the entry that the tag's queue has prepared.
  void post_send(Tag& tag, Time now);
  void post_receive(Tag& tag);
  // A receive has been posted where the tag may find it.
  void offer_receive(Tag& tag);

  bool receive(const Arrival& arrival, Time now, Output& output) override;
  void serve(Time now, Output& output, Allowance allowance) override;
  Demand demand() const override;
  void expire(Time now) override;
  void hurry() override;
  void gather_flows() override { wiring_->sender.gather_flows(); }

  // The steps of those calls.
  void receive(const wire::Packet& packet, const wire::Route& route, Time now, Output& output);
  bool has_acks() const { return is_connected() && wiring_->receiver.has_acks(); }
  // With `may_send`, the first packet of an answer may go with the ack.
  void acknowledge(Output& output, bool may_send = true);
  // Sends at most `budget` new packets, and returns how many. Repairs go first, if they may go.
  uint32_t transmit(Time now, Output& output, uint32_t budget, bool may_repair = true);
  bool can_send() const { return is_connected() && wiring_->sender.can_send(); }
  Time deadline() const;

  // For a transport beside this one, which relies on its handshake while it is connected.
  Handshake& handshake() { return wiring_->handshake; }
  void seek_verdict(bool is_sought) { is_verdict_sought_ = is_sought; }

  // To look at. The last two exist while connected.
  const Context& context() const { return context_; }
  Counters& counters() { return context_.counters; }
  const Sender& sender() const { return wiring_->sender; }
  const Planes& planes() const { return wiring_->planes; }

 private:
  struct Wiring {
    Wiring(Context& context, Tags& tags, const Peering& peering, Peer& peer, Lives& lives)
        : planes(context, peering.paths, peering.paired, peer),
          sender(context, tags, planes, peering.controller, peer),
          receiver(context, tags, planes),
          handshake(context, planes, lives) {}

    Planes planes;
    Sender sender;
    Receiver receiver;
    Handshake handshake;
  };

  void receive_control(const wire::Base& base, const wire::Control& control, const wire::Route& route,
                       Output& output);
  bool admits(const wire::Packet& packet, const wire::Route& route, Output& output);
  bool is_from_before_restart(const wire::Packet& packet) const;
  wire::EchoError echo_error(const wire::Base& base, const wire::Echo& echo) const;
  bool awaits_verdict() const;
  void follow(Handshake::News news);
  void touch(Time now);

  Context context_;
  Tags tags_;
  Peer own_peer_;  // If it shares none.
  std::unique_ptr<Wiring> wiring_;
  Lives lives_;
  PeerClock peer_clock_;
  Time connected_at_;
  Time started_at_;  // Of the QP, or since then of a tag.
  AckDelay ack_delay_;
  bool has_sent_hrnr_ = false;
  bool is_verdict_sought_ = false;
  Time trim_at_ = never;
};

}  // namespace metaroce::protocol
