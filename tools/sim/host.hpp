// A host that runs the real engine and the real protocol, on the virtual clock.
#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "tools/sim/fabric.hpp"
#include "transport/engine/engine.hpp"
#include "transport/metaroce/connection.hpp"
#include "transport/protection/icrc.hpp"
#include "transport/protection/plain.hpp"

namespace metaroce::sim {

struct HostOptions {
  uint64_t send_mbps = 0;     // How fast it can make packets; 0: as fast as its ports take them.
  uint64_t receive_mbps = 0;  // What its rate hints share out; 0: it gives none.
  uint32_t turn = 16;         // Packets that one QP sends before the next may (§7.2).
  Duration reaction{0};       // From a packet's arrival to its ack, so one ack may cover several.
  Duration jitter{0};         // The most that chance adds to that.
  Duration clock{0};          // How far its clock is ahead of the fabric's.
  Duration census = std::chrono::microseconds(100);  // For how long a QP counts as a sender.
  core::Protocol protocol = core::Protocol::metaroce;
};

class Host final : private Actor, private Station, private link::Transmitter, private engine::Strays {
 public:
  Host(Fabric& fabric, uint32_t number, const HostOptions& options = {});
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  protocol::Connection& create(bool is_rc, const core::Profile& profile);
  void destroy(protocol::Connection& connection);
  // Over every plane, or the first few. Without a controller, the profile's "delay" or "baseline" runs.
  void connect(protocol::Connection& connection, const Host& peer, uint32_t peer_qp, uint32_t mtu,
               const metaroce_cc* controller = nullptr, uint32_t planes = UINT32_MAX);
  void reset(protocol::Connection& connection);

  void post_send(protocol::Connection& connection, protocol::Tag& tag, const core::SendWork& work);
  void post_receive(protocol::Connection& connection, protocol::Tag& tag, const core::ReceiveWork& work);
  // To be called after anything else has been asked of a connection.
  void attend(protocol::Connection& connection) { attend(qp_of(connection)); }
  void attend(engine::Endpoint& endpoint);
  // For QPs that it does not keep itself.
  uint32_t take_number() { return next_qp_++; }
  void remove(engine::Endpoint& endpoint, const core::Counters& counters);

  // It cannot run for so long. Packets wait in its socket meanwhile.
  void stall(Duration time);

  // Of all its QPs, past and present.
  core::Counters counters() const;
  core::Nic& nic() { return nic_; }
  uint32_t number() const { return number_; }
  engine::Engine& engine() { return engine_; }
  Time now() const { return fabric_.clock.now() + options_.clock; }

 private:
  struct Qp final : engine::Endpoint {
    Qp(core::Nic& nic, uint32_t number, bool is_rc, const core::Profile& profile)
        : connection(nic, number, is_rc, profile) {}
    core::Transport& transport() override { return connection; }

    protocol::Connection connection;
  };

  struct Unread {
    std::vector<std::byte> packet;
    wire::Route route;
    Time since;
  };

  enum Event : uint8_t { settle, turn, timer, resume };

  void receive(wire::Bytes bytes, const wire::Route& route) override;
  link::Buffer take(const link::Destination& to, size_t stride) override;
  void send(const link::Batch& batch) override;
  bool pass_on(const link::Batch& /*packets*/) override { return false; }
  void answer(const core::Arrival& arrival, core::Output& output) override;
  void act(uint64_t event) override;

  bool is_mrc() const { return options_.protocol == core::Protocol::mrc; }
  Qp& qp_of(const protocol::Connection& connection) { return qps_.at(connection.context().number); }
  void read(wire::Bytes bytes, const wire::Route& route, Duration waited);
  void schedule(Event event, Time time);

  Fabric& fabric_;
  uint32_t number_;
  HostOptions options_;
  core::Nic nic_;
  protection::Plain plain_;
  protection::Icrc icrc_;
  engine::Port port_;
  engine::Engine engine_;
  std::unordered_map<uint32_t, Qp> qps_;
  uint32_t next_qp_;
  std::array<Time, 4> due_{core::never, core::never, core::never, core::never};  // For each event.
  Time busy_until_;
  Time stalled_until_;
  std::vector<Unread> unread_;
  std::vector<std::byte> packet_;
  uint64_t census_ = 0;
  uint32_t earlier_senders_ = 0;  // In the census before this one.
};

}  // namespace metaroce::sim
