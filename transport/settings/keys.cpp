#include "transport/settings/keys.hpp"

namespace metaroce::settings {
namespace {

using namespace std::chrono_literals;
using core::Profile;

template <typename Target, typename Field>
struct Member {
  Field& operator()(Target& target) const { return target.*member; }
  const Field& operator()(const Target& target) const { return target.*member; }
  Field Target::* member;
};

template <typename Field>
struct Fault {
  Field& operator()(Settings& target) const { return target.inject.*member; }
  const Field& operator()(const Settings& target) const { return target.inject.*member; }
  Field link::Faults::* member;
};

template <typename Target>
Key<Target> key_at(const char* name, const auto& place, const auto& kind) {
  const auto set = [=](Target& target, const Written& written) {
    const auto value = kind.read(written);
    if (value) place(target) = *value;
    return value.has_value();
  };
  return {name, kind.allowed(), set, [=](const Target& target) { return kind.show(place(target)); }};
}

template <typename Target, typename Field>
Key<Target> key(const char* name, Field Target::* member, const auto& kind) {
  return key_at<Target>(name, Member<Target, Field>{member}, kind);
}

template <typename Field>
Key<Settings> key(const char* name, Field link::Faults::* member, const auto& kind) {
  return key_at<Settings>(name, Fault<Field>{member}, kind);
}

constexpr uint32_t max_flows = 4096;  // A flow ID has 12 bits.
constexpr uint32_t max_fwnd = 256;    // What a selective ack spans.
constexpr Number probability{0, 1};
constexpr Number smoothing{0.001, 1};
constexpr Count dscp{0, 63};
constexpr Count retries{0, 1000};
constexpr Time short_time{0s, 1s};
constexpr Time long_time{0s, 3600s};

}  // namespace

// The tables are never destroyed: a program may use them from its own destructors.
const std::vector<Key<Settings>>& process_keys() {
  static const auto& keys = *new std::vector{
      key("devices", &Settings::devices, InterfaceNames{}),
      key("backends", &Settings::backends, BackendChoices{}),
      key("link", &Settings::link, Word{{"udp", "ethernet", "esun", "dpdk"}}),
      key("same_host", &Settings::same_host, Word{{"memory", "link"}}),
      key("dpdk_ports", &Settings::dpdk_ports, Words{}),
      key("dpdk_options", &Settings::dpdk_options, Words{}),
      key("udp_port", &Settings::udp_port, Count{1, 65535}),
      key("source_ports", &Settings::source_ports, Count{1, max_flows}),
      key("threads", &Settings::threads, Count{0, 64}),
      key("planes", &Settings::planes, Prefixes{16}),
      key("drained", &Settings::drained, Prefixes{}),
      key("receive_rate_gbps", &Settings::receive_rate_gbps, Count{0, 65535}),
      key("key_file", &Settings::key_file, FileName{}),
      key("key_lifetime", &Settings::key_lifetime, Time{1s, 3600s}),
      key("key_log", &Settings::key_log, FileName{}),
      key("mrc_port", &Settings::mrc_port, Count{1, 65535}),
      key("mrc_strict", &Settings::mrc_strict, Flag{}),
      key("mrc_trimming", &Settings::mrc_trimming, Flag{}),
      key("mrc_trimmed_dscp", &Settings::mrc_trimmed_dscp, dscp),
      key("mrc_last_hop_dscp", &Settings::mrc_last_hop_dscp, dscp),
      key("mrc_paths", &Settings::mrc_paths, FileName{}),
      key("inject_loss", &link::Faults::loss, probability),
      key("inject_reorder", &link::Faults::reorder, probability),
      key("inject_duplicate", &link::Faults::duplicate, probability),
      key("inject_corrupt", &link::Faults::corrupt, probability),
      key("inject_seed", &link::Faults::seed, Count{0, UINT32_MAX}),
      key("capture", &Settings::capture, FileName{}),
      key("log", &Settings::log, FileName{}),
      key("report", &Settings::report, FileName{}),
      key("debug", &Settings::debug, Flag{}),
  };
  return keys;
}

const std::vector<Key<Profile>>& profile_keys() {
  static const auto& keys = *new std::vector{
      key("transport", &Profile::transport, Choice<core::Protocol>{{{"metaroce", "mrc"}}}),
      key("controller", &Profile::controller, Word{{"delay", "baseline"}, true}),
      key("delay_target", &Profile::delay_target, Time{1us, 1s}),

      // Table 6.1.
      key("epsilon", &Profile::epsilon, Number{1, 100}),
      key("beta", &Profile::beta, Number{0.125, 1}),
      key("lambda", &Profile::lambda, Number{0.125, 1}),
      key("fast_start_burst", &Profile::fast_start_burst, Count{1, 100}),
      key("qwnd_min", &Profile::qwnd_min, Count{1, 65536}),
      key("fwnd_max", &Profile::fwnd_max, Count{1, max_fwnd}),
      key("skip_high_rtt", &Profile::skip_high_rtt, Flag{}),
      key("fast_start_window", &Profile::fast_start_window, Count{1, 65536}),
      key("fast_start_idle", &Profile::fast_start_idle, long_time),
      key("rate_limit_mbps", &Profile::rate_limit_mbps, Count{0, 65535'000}),

      key("gamma", &Profile::gamma, Number{0.125, 16}),
      key("omega", &Profile::omega, short_time),
      key("fwnd_floor", &Profile::fwnd_floor, Count{0, max_fwnd}),

      key("tx_flows", &Profile::tx_flows, Count{1, max_flows}),
      key("rx_flows", &Profile::rx_flows, Count{1, max_flows}),
      key("average_window", &Profile::average_window, Count{1, max_fwnd}),
      key("entropy_retries", &Profile::entropy_retries, retries),
      key("port_migration_limit", &Profile::port_migration_limit, retries),
      key("port_debounce", &Profile::port_debounce, long_time),
      key("plane_probe_interval", &Profile::plane_probe_interval, Time{100us, 3600s}),

      // The bounds on a timeout take all that §4.5.2 asks for, and more for slow peers.
      key("default_rtt", &Profile::default_rtt, Time{1us, 1s}),
      key("alpha_qp", &Profile::alpha_qp, smoothing),
      key("alpha_flow", &Profile::alpha_flow, smoothing),
      key("rto_min", &Profile::rto_min, Time{10us, 10s}),
      key("rto_max", &Profile::rto_max, Time{1ms, 10s}),
      key("rho", &Profile::rho, short_time),
      key("rto_burst", &Profile::rto_burst, Count{0, max_fwnd}),
      key("rto_resend", &Profile::rto_resend, Choice<core::RtoResend>{{{"first", "last"}}}),
      key("rto_linear_retries", &Profile::rto_linear_retries, retries),
      key("tail_probe", &Profile::tail_probe, Flag{}),
      key("max_ack_age", &Profile::max_ack_age, Count{1, 32767}),
      key("ack_age_floor", &Profile::ack_age_floor, Time{0s, 2s}),  // A timestamp wraps in 4 s.

      key("sack_mode", &Profile::sack_mode, Choice<core::SackMode>{{{"immediate", "delayed", "off"}}}),
      key("sack_tolerance", &Profile::sack_tolerance, Number{0, 1}),
      key("ack_small_window", &Profile::ack_small_window, Count{0, max_fwnd + 1}),

      key("qp_timeout", &Profile::qp_timeout, long_time),
      key("qp_timeout_min", &Profile::qp_timeout_min, long_time),
      key("wqe_timeout", &Profile::wqe_timeout, long_time),
      key("hrnr_limit", &Profile::hrnr_limit, long_time),
      key("brnr_limit", &Profile::brnr_limit, long_time),

      key("ack_delay", &Profile::ack_delay, short_time),
      key("brnr_backoff", &Profile::brnr_backoff, short_time),
      key("hrnr_backoff", &Profile::hrnr_backoff, short_time),
      key("responder_reads", &Profile::responder_reads, Count{1, 32767}),

      key("least_mtu", &Profile::least_mtu, PowerOfTwo{{256, 8192}}),
      key("send_last", &Profile::send_last, Flag{}),
      key("rc_ordering", &Profile::rc_ordering, Flag{}),
      key("data_dscp", &Profile::data_dscp, dscp),
      key("ack_dscp", &Profile::ack_dscp, dscp),

      key("mrc_mpr", &Profile::mrc_mpr, Count{1, 255}),
      key("mrc_immediates", &Profile::mrc_immediates, Count{1, 32767}),
      key("mrc_entropies", &Profile::mrc_entropies, Count{1, max_flows}),
      key("mrc_backoffs", &Profile::mrc_backoffs, Count{0, 25}),
      key("mrc_flow_control", &Profile::mrc_flow_control, Flag{}),
      key("mrc_trimmable_dscp", &Profile::mrc_trimmable_dscp, dscp),
  };
  return keys;
}

const Key<NamedProfile>& prefixes_key() {
  static const auto& prefixes = *new auto(key("prefixes", &NamedProfile::prefixes, Prefixes{}));
  return prefixes;
}

}  // namespace metaroce::settings
