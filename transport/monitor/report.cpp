#include "transport/monitor/report.hpp"

#include "transport/metaroce/connection.hpp"

namespace metaroce::monitor {

QpReport QpReport::of(const protocol::Connection& connection, core::Time now) {
  const protocol::Context& context = connection.context();
  QpReport qp{
      .type = context.is_rc ? "RC" : "DRIVER", .number = context.number, .counters = context.counters};
  qp.tags = connection.tags().all().size();
  if (!connection.is_connected()) return qp;
  const protocol::Sender& sender = connection.sender();
  qp.peer = context.peer;
  qp.mtu = context.mtu;
  qp.window = sender.window().total();
  qp.in_flight = sender.in_flight();
  qp.rate_hint = sender.window().rate_hint();
  qp.rtt = sender.rtt().smoothed;
  qp.limit = core::limit_names[static_cast<size_t>(sender.limit(now))];
  qp.is_competing = sender.window().parameters.is_competing != 0;
  const protocol::Planes& planes = connection.planes();
  for (size_t i = 0; i < planes.size(); ++i) {
    qp.planes.push_back({planes.path(i), planes.is_working(i), planes.traffic(i)});
  }
  int64_t shortest = INT64_MAX;
  for (const protocol::Flow& flow : sender.flows()) shortest = std::min(shortest, flow.signals.base_delay_ns);
  for (uint32_t id = 0; id < sender.flows().size(); ++id) {
    const protocol::Flow& flow = sender.flows()[id];
    if (flow.traffic.sent == 0) continue;
    qp.flows.push_back(
        {id, flow.plane, sender.window().of(id), flow.tracker.in_flight(), flow.rtt.smoothed, flow.traffic});
    const int64_t base = flow.signals.base_delay_ns;
    if (base != INT64_MAX) qp.flows.back().extra_delay = core::Duration(base - shortest);
  }
  return qp;
}

void Report::add(const link::Counters& counters) {
  for (const auto& each : link_counters) link.*each.member += counters.*each.member;
}

}  // namespace metaroce::monitor
