// What a process is doing, as plain values: quick to take under the engine's lock, and formatted later.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "transport/core/counters.hpp"
#include "transport/core/nic.hpp"
#include "transport/link/link.hpp"

namespace metaroce::protocol {
class Connection;
}

namespace metaroce::monitor {

template <typename Counters>
struct CounterName {
  const char* name;
  const char* help;
  uint64_t Counters::* member;
};

#define METAROCE_NAME(name, help) CounterName<core::Counters>{#name, help, &core::Counters::name},
inline constexpr std::array transport_counters{METAROCE_COUNTERS(METAROCE_NAME)};
#undef METAROCE_NAME

inline constexpr auto link_counters = std::to_array<CounterName<link::Counters>>({
    {"tx_packets", "Packets that the kernel took", &link::Counters::tx_packets},
    {"tx_bytes", "Their bytes, without UDP and IP headers", &link::Counters::tx_bytes},
    {"tx_calls", "System calls that sent", &link::Counters::tx_calls},
    {"tx_dropped", "Packets that the kernel refused", &link::Counters::tx_dropped},
    {"tx_too_large", "Of those, the ones beyond the interface's MTU", &link::Counters::tx_too_large},
    {"tx_lent", "Packets that the kernel sent without copying them", &link::Counters::tx_lent},
    {"tx_by_memory", "Packets that went through shared memory", &link::Counters::tx_by_memory},
    {"rx_packets", "Packets read from the kernel", &link::Counters::rx_packets},
    {"rx_bytes", "Their bytes, without UDP and IP headers", &link::Counters::rx_bytes},
    {"rx_overflow", "Batches that a full socket dropped", &link::Counters::rx_overflow},
    {"rx_handed_on", "Packets passed to the process that has their QP", &link::Counters::rx_handed_on},
    {"rx_bad_frames", "Frames dropped for their Ethernet, ESUN, IP or UDP header",
     &link::Counters::rx_bad_frames},
    {"rx_unchosen", "Packets dropped for arriving on an interface that is neither chosen nor a plane",
     &link::Counters::rx_unchosen},
    {"injected_faults", "Faults that the settings asked for", &link::Counters::injected_faults},
});

inline constexpr auto traffic_counters = std::to_array<CounterName<core::Traffic>>({
    {"sent", "Data packets sent, resends included", &core::Traffic::sent},
    {"lost", "Data packets that acks showed to be missing", &core::Traffic::lost},
    {"timed_out", "Data packets that no ack came for in time", &core::Traffic::timed_out},
    {"marked", "Congestion marks that acks reported", &core::Traffic::marked},
    {"reordered", "Acks that came after one for a later packet on the same path", &core::Traffic::reordered},
});

struct PlaneReport {
  wire::Path path;
  bool working = false;
  core::Traffic traffic;
};

struct FlowReport {
  uint32_t id = 0;
  uint32_t plane = 0;
  uint32_t window = 0;
  uint32_t in_flight = 0;
  core::Duration rtt{0};
  core::Traffic traffic;
  core::Duration extra_delay{0};  // Of its path over the QP's shortest, apart from any queue.
};

struct QpReport {
  // Takes all that the protocol knows.
  static QpReport of(const protocol::Connection& connection, core::Time now);

  std::string interface;
  std::string type;
  std::string state;

  uint32_t number = 0;
  uint32_t peer = 0;
  uint32_t mtu = 0;
  uint32_t tags = 0;
  uint32_t window = 0;
  uint32_t in_flight = 0;
  uint32_t rate_hint = 0;
  core::Duration rtt{0};
  std::string limit;  // One of core::limit_names, if it is connected.
  bool is_competing = false;
  core::Counters counters;
  std::vector<PlaneReport> planes;
  std::vector<FlowReport> flows;  // Those that have been used.
};

struct Report {
  void add(const link::Counters& counters);

  core::Duration age{0};  // Since the process first opened a device.
  link::Counters link;
  decltype(core::Nic::controller_counters) controller_counters{};  // Summed over the threads.
  // By interface, destroyed QPs included. Under "" is what belongs to no device, such as damaged packets.
  std::map<std::string, core::Counters> devices;
  std::vector<QpReport> qps;
};

// One line.
std::string to_json(const Report& report);

// The answer to Question::totals, and the sum of this user's processes' answers for one interface.
std::string to_totals(const Report& report);
core::Counters ask_totals(const std::string& interface);

}  // namespace metaroce::monitor
