#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string_view>

#include "tools/command/figures.hpp"
#include "tools/command/table.hpp"

namespace metaroce::command {
namespace {

std::string percent(uint64_t part, uint64_t whole) { return fmt::format("{:.2f}", share(part, whole)); }
std::string hex(uint32_t number) { return fmt::format("{:#x}", number); }

struct Rates {
  double per_second(uint64_t count) const { return time.count() <= 0 ? 0 : count * 1e9 / time.count(); }
  std::string events(uint64_t count) const { return fmt::format("{:.0f}", per_second(count)); }
  std::string gbps(uint64_t bytes) const { return fmt::format("{:.3f}", per_second(bytes) * 8e-9); }

  core::Duration time;
};

uint64_t rnr_of(const core::Counters& counters) {
  return counters.brnr_sent + counters.brnr_bits_received + counters.hrnr_sent + counters.hrnr_received;
}

std::string drops_of(const Process& process) {
  std::string causes;
  const auto add = [&](std::string_view cause, uint64_t count) {
    if (count != 0) causes += fmt::format("{}{}={}", causes.empty() ? "" : " ", cause, count);
  };
  for (const auto& each : monitor::transport_counters) {
    const std::string_view name = each.name;
    if (name.starts_with("drop_")) add(name.substr(5), process.counters.*each.member);
  }
  add("tx_dropped", process.link.tx_dropped);
  add("rx_overflow", process.link.rx_overflow);
  return causes.empty() ? "-" : causes;
}

// The cells of SEND, RECV, RESENT, CE and RNR.
Table::Row with_traffic(Table::Row row, const Process& process, const core::Counters& counters) {
  const Rates rates{process.time};
  row.insert(row.end(), {rates.gbps(counters.bytes_sent), rates.gbps(counters.bytes_received),
                         percent(counters.resent, counters.data_sent),
                         percent(counters.ce_reported, counters.data_sent), rates.events(rnr_of(counters))});
  return row;
}

// The cells of SENT, LOST, TIMEOUT and CE.
Table::Row with_traffic(Table::Row row, const Process& process, const core::Traffic& traffic) {
  row.insert(row.end(), {Rates{process.time}.events(traffic.sent), percent(traffic.lost, traffic.sent),
                         percent(traffic.timed_out, traffic.sent), percent(traffic.marked, traffic.sent)});
  return row;
}

}  // namespace

std::string to_tables(const Figures& figures, bool with_flows, size_t most_rows) {
  const bool has_users = !figures.processes.empty() && !figures.processes[0].user.empty();
  Table::Row titles{"PID", "PROGRAM", "QPS", "SEND Gb/s", "RECV Gb/s", "RESENT%", "CE%", "RNR/s", "DROPS"};
  if (has_users) titles.insert(titles.begin() + 1, "USER");
  Table processes(titles);
  Table planes({"PID", "LOCAL", "REMOTE", "STATE", "SENT/s", "LOST%", "TIMEOUT%", "CE%"});
  Table qps({"PID", "QP", "STATE", "PEER", "MTU", "RTT us", "QWND", "SEND Gb/s", "RECV Gb/s", "RESENT%",
             "CE%", "RNR/s", "LIMIT"});
  Table flows(
      {"PID", "QP", "FLOW", "PLANE", "RTT us", "FWND", "FLIGHT", "SENT/s", "LOST%", "TIMEOUT%", "CE%"});

  std::vector<std::pair<const Process*, const monitor::QpReport*>> busiest;
  for (const Process& process : figures.processes) {
    const std::string pid = std::to_string(process.pid);
    auto row =
        with_traffic({pid, process.program, std::to_string(process.qps.size())}, process, process.counters);
    row.push_back(drops_of(process));
    if (has_users) row.insert(row.begin() + 1, process.user);
    processes.add(row);
    for (const auto& [path, working, traffic] : process.planes()) {
      planes.add(with_traffic({pid, path.local.to_string(), path.remote.to_string(), working ? "up" : "DOWN"},
                              process, traffic));
    }
    for (const auto& qp : process.qps) busiest.emplace_back(&process, &qp);
  }
  std::ranges::sort(busiest, std::greater(), [](const auto& each) {
    const auto& qp = *each.second;
    return std::pair(qp.counters.data_sent + qp.counters.data_received, ~qp.number);
  });
  for (const auto& [process, qp] : busiest) {
    const std::string pid = std::to_string(process->pid);
    const std::string peer =
        qp->planes.empty() ? "-" : qp->planes[0].path.remote.to_string() + "/" + hex(qp->peer);
    Table::Row row = with_traffic({pid, hex(qp->number), qp->state, peer, std::to_string(qp->mtu),
                                   microseconds(qp->rtt), std::to_string(qp->window)},
                                  *process, qp->counters);
    row.push_back(qp->limit.empty() ? "-" : qp->limit);
    qps.add(std::move(row));
    for (const auto& flow : with_flows ? std::span(qp->flows) : std::span<const monitor::FlowReport>()) {
      flows.add(
          with_traffic({pid, hex(qp->number), std::to_string(flow.id), std::to_string(flow.plane),
                        microseconds(flow.rtt), std::to_string(flow.window), std::to_string(flow.in_flight)},
                       *process, flow.traffic));
    }
  }

  std::string text;
  for (const Table* table : {&processes, &planes, &qps, &flows}) {
    if (!table->is_empty()) text += (text.empty() ? "" : "\n") + table->to_lines(most_rows);
  }
  return text;
}

}  // namespace metaroce::command
