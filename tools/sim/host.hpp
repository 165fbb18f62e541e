// A NIC around the real core: it does for its QPs what the engine does, on the virtual clock.
#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "tools/sim/fabric.hpp"
#include "transport/core/connection.hpp"

namespace metaroce::sim {

struct HostOptions {
  uint64_t send_mbps = 0;     // How fast it can make packets; 0: as fast as its ports take them.
  uint64_t receive_mbps = 0;  // What its rate hints share out; 0: it gives none.
  uint32_t turn = 16;         // Packets that one QP sends before the next may (§7.2).
  Duration reaction{0};       // From a packet's arrival to its ack, so one ack may cover several.
  Duration jitter{0};         // The most that chance adds to that.
  Duration census = std::chrono::microseconds(100);  // For how long a QP counts as a sender.
};

class Host final : private Actor, private Station, private core::Output {
 public:
  Host(Fabric& fabric, uint32_t number, const HostOptions& options = {});
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  core::Connection& create(bool is_rc, const core::Profile& profile);
  void destroy(core::Connection& connection);
  // Over every plane, or the first few. Without a controller, the profile's "delay" or "baseline" runs.
  void connect(core::Connection& connection, const Host& peer, uint32_t peer_qp, uint32_t mtu,
               const metaroce_cc* controller = nullptr, uint32_t planes = UINT32_MAX);
  void reset(core::Connection& connection);

  void post_send(core::Connection& connection, core::Tag& tag, const core::SendWork& work);
  void post_receive(core::Connection& connection, core::Tag& tag, const core::ReceiveWork& work);
  // To be called after anything else has been asked of a connection.
  void attend(core::Connection& connection);

  // Of all its QPs, past and present.
  core::Counters counters() const;
  core::Nic& nic() { return nic_; }

 private:
  struct Qp {
    Qp(core::Nic& nic, uint32_t number, bool is_rc, const core::Profile& profile)
        : connection(nic, number, is_rc, profile) {}

    core::Connection connection;
    Time armed_for = core::never;
    uint64_t counted_in = 0;  // The latest census that found it sending here.
    bool is_stirred = false;  // In `stirred_`.
    bool is_ready = false;    // In `ready_`.
  };

  void receive(wire::Bytes bytes, const wire::Route& route) override;
  std::span<std::byte> reserve(const wire::Route& route, size_t size) override;
  void commit() override;
  // The timer of a QP, by its number, or one of the host's own two.
  void act(uint64_t timer) override;

  Qp* find(uint32_t number);
  void stir(Qp& qp, Duration wait);
  void answer();
  void send();
  void review(Qp& qp);
  void count_sender(Qp& qp);

  Fabric& fabric_;
  uint32_t number_;
  HostOptions options_;
  core::Nic nic_;
  core::Counters counters_;
  std::unordered_map<uint32_t, Qp> qps_;
  uint32_t next_qp_;

  std::vector<uint32_t> stirred_;  // QPs that may have something to say.
  std::deque<uint32_t> ready_;     // QPs that have new data, by turns.
  bool is_sending_ = false;
  Time busy_until_;
  std::vector<std::byte> packet_;
  wire::Route route_;

  uint64_t census_ = 0;
  std::array<uint32_t, 2> senders_{};  // In this census, and in the one before.
};

}  // namespace metaroce::sim
