// Prometheus's text format, in which all the samples of a metric stand together.
#include <fmt/core.h>

#include <map>

#include "tools/command/figures.hpp"

namespace metaroce::command {
namespace {

double seconds(core::Duration time) { return time.count() / 1e9; }

// A label's value.
std::string quoted(const std::string& text) {
  std::string value = "\"";
  for (const char each : text)
    value += each == '"' || each == '\\' ? std::string{'\\', each} : std::string{each};
  return value + '"';
}

class Metrics {
 public:
  void gauge(const std::string& name, const char* help, const std::string& labels, double value) {
    family(name, "gauge", help) += fmt::format("metaroce_{}{{{}}} {}\n", name, labels, value);
  }

  void counters(const char* prefix, const auto& names, const auto& values, const std::string& labels,
                bool with_zeros = true) {
    for (const auto& each : names) {
      const uint64_t value = values.*each.member;
      if (value == 0 && !with_zeros) continue;
      const std::string name = fmt::format("{}{}_total", prefix, each.name);
      family(name, "counter", each.help) += fmt::format("metaroce_{}{{{}}} {}\n", name, labels, value);
    }
  }

  void round_trips(const core::Counters& counters, const std::string& labels) {
    std::string& text = family("round_trip_seconds", "histogram", "Round trips that acks measured");
    uint64_t count = 0;
    for (size_t i = 0; i < counters.round_trips.size(); ++i) {
      count += counters.round_trips[i];
      const std::string bound =
          i + 1 == counters.round_trips.size() ? "+Inf" : fmt::format("{}", (1 << i) / 1e6);
      text += fmt::format("metaroce_round_trip_seconds_bucket{{{},le=\"{}\"}} {}\n", labels, bound, count);
    }
    text += fmt::format("metaroce_round_trip_seconds_count{{{}}} {}\n", labels, count);
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, lines] : families_) all += lines;
    return all;
  }

 private:
  std::string& family(const std::string& name, const char* type, const char* help) {
    std::string& lines = families_[name];
    if (lines.empty())
      lines = fmt::format("# HELP metaroce_{0} {1}\n# TYPE metaroce_{0} {2}\n", name, help, type);
    return lines;
  }

  std::map<std::string, std::string> families_;
};

void add_qp(Metrics& metrics, const monitor::QpReport& qp, const std::string& labels, bool with_flows) {
  metrics.counters("qp_", monitor::transport_counters, qp.counters, labels, false);
  metrics.gauge("qp_window_packets", "QWND", labels, qp.window);
  metrics.gauge("qp_in_flight_packets", "Packets not yet acknowledged", labels, qp.in_flight);
  metrics.gauge("qp_round_trip_seconds", "The smoothed round trip", labels, seconds(qp.rtt));
  metrics.gauge("qp_error", "Whether it is in the error state", labels, qp.state == "ERR");
  if (!with_flows) return;
  for (const auto& flow : qp.flows) {
    const std::string flow_labels = fmt::format("{},flow=\"{}\"", labels, flow.id);
    metrics.counters("flow_", monitor::traffic_counters, flow.traffic, flow_labels);
    metrics.gauge("flow_window_packets", "FWND", flow_labels, flow.window);
    metrics.gauge("flow_round_trip_seconds", "The smoothed round trip", flow_labels, seconds(flow.rtt));
  }
}

}  // namespace

std::string to_prometheus(const Figures& figures, bool with_flows) {
  Metrics metrics;
  for (const Process& process : figures.processes) {
    std::string labels = fmt::format(R"(pid="{}",program={})", process.pid, quoted(process.program));
    if (!process.user.empty()) labels += ",user=" + quoted(process.user);
    metrics.counters("", monitor::transport_counters, process.counters, labels);
    metrics.counters("link_", monitor::link_counters, process.link, labels);
    metrics.round_trips(process.counters, labels);
    for (const auto& [path, working, traffic] : process.planes()) {
      const std::string plane_labels = fmt::format(R"({},local="{}",remote="{}")", labels,
                                                   path.local.to_string(), path.remote.to_string());
      metrics.counters("plane_", monitor::traffic_counters, traffic, plane_labels);
      metrics.gauge("plane_up", "Whether it is in use", plane_labels, working);
    }
    for (const auto& qp : process.qps)
      add_qp(metrics, qp, fmt::format("{},qp=\"{}\"", labels, qp.number), with_flows);
  }
  return metrics.text();
}

}  // namespace metaroce::command
