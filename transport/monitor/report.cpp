#include "transport/monitor/report.hpp"

#include "transport/metaroce/connection.hpp"

namespace metaroce::monitor {

QpReport QpReport::of(const protocol::Connection& connection) {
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
  const protocol::Planes& planes = connection.planes();
  for (size_t i = 0; i < planes.size(); ++i) {
    qp.planes.push_back({planes.path(i), planes.is_working(i), planes.traffic(i)});
  }
  for (uint32_t id = 0; id < sender.flows().size(); ++id) {
    const protocol::Flow& flow = sender.flows()[id];
    if (flow.traffic.sent == 0) continue;
    qp.flows.push_back(
        {id, flow.plane, sender.window().of(id), flow.tracker.in_flight(), flow.rtt.smoothed, flow.traffic});
  }
  return qp;
}

void Report::add(const link::Counters& counters) {
  for (const auto& each : link_counters) link.*each.member += counters.*each.member;
}

}  // namespace metaroce::monitor
