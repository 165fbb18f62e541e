// The protocol's echo (§8.7.1). Its reply comes to the shared UDP port, so the asker takes a slot there.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "transport/engine/engine.hpp"
#include "transport/link/udp/port_group.hpp"
#include "transport/metaroce/wire/headers.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::command {

// One path to a host, or one on each plane that the settings give. Throws std::runtime_error.
std::vector<wire::Path> paths_to(const std::string& host, const settings::Settings& settings);

// The echoes of one size on one path.
struct Echoes {
  core::Duration median() const { return round_trips[round_trips.size() / 2]; }
  uint32_t lost() const { return sent - round_trips.size(); }

  wire::Path path;
  uint32_t mtu = 0;  // Each is as long as the longest data packet with this path MTU. 0: as short as can be.

  uint32_t sent = 0;
  uint32_t refused = 0;                     // By this host's kernel.
  uint32_t overtaken = 0;                   // By a later one from the same source port.
  std::vector<core::Duration> round_trips;  // Sorted, here and for each source port.
  std::map<uint16_t, std::vector<core::Duration>> by_port;
  wire::EchoError error = wire::EchoError::none;
  std::optional<protection::Mismatch> mismatch;  // Why none was answered.
};

class Echoer final : private engine::Strays {
 public:
  // No QP has this number, so any process of the host may answer for it.
  static constexpr uint32_t any_qp = 0xffffff;

  struct Pace {
    uint32_t count;
    core::Duration interval;
    core::Duration timeout;
    uint32_t burst = 1;  // Echoes in a row from one source port.
  };

  // It listens on the interfaces that the settings choose, and on those of `series`. Throws os::Error.
  Echoer(const settings::Settings& settings, std::span<const Echoes> series);

  // Fills in the results of each series.
  void measure(std::span<Echoes> series, const Pace& pace, uint32_t qp = any_qp);
  [[noreturn]] void serve();

 private:
  using Time = std::chrono::steady_clock::time_point;

  struct Question {
    Echoes* series;
    Time sent_at;
    uint16_t port;
  };

  void take_snapshot();
  void warm_up(std::span<const Echoes> series, core::Duration timeout, uint32_t qp);
  void ask(Echoes& series, uint32_t qp, uint16_t entropy);
  // Takes what has come, or what comes first before `deadline`.
  void listen(Time deadline);
  bool pass_on(const link::Batch& packets) override { return link::pass_on(slot_, *link_, packets); }
  void answer(const core::Arrival& arrival, core::Output& output) override;

  const core::Profile profile_;
  link::PortGroup group_;
  link::Slot slot_;
  std::unique_ptr<link::Link> link_;
  std::unique_ptr<protection::Protection> protection_;
  engine::Port port_;
  engine::Engine engine_;  // It has no QP.
  netdev::Choice choice_;
  netdev::InterfaceWatch changes_{netdev::InterfaceWatch::Routes::too};
  std::shared_ptr<const netdev::Snapshot> snapshot_;
  std::vector<std::shared_ptr<void>> planes_;
  std::map<uint16_t, Question> unanswered_;
  std::map<std::pair<const Echoes*, uint16_t>, Time>
      latest_answered_;  // When it was sent, for each source port.
  std::map<wire::Address, std::optional<protection::Mismatch>> mismatches_;
  uint16_t next_id_ = 0;
};

}  // namespace metaroce::command
