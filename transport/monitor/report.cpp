#include "transport/monitor/report.hpp"

#include "transport/core/connection.hpp"

namespace metaroce::monitor {

QpReport::QpReport(const core::Connection& connection)
    : number(connection.context().number),
      tags(connection.tags().all().size()),
      counters(connection.context().counters) {
  if (!connection.is_connected()) return;
  const core::Sender& sender = connection.sender();
  peer = connection.context().peer;
  mtu = connection.context().mtu;
  window = sender.window().total();
  in_flight = sender.in_flight();
  rate_hint = sender.window().rate_hint();
  rtt = sender.rtt().smoothed;
  const core::Planes& all = connection.planes();
  for (size_t i = 0; i < all.size(); ++i) planes.push_back({all.path(i), all.is_working(i), all.traffic(i)});
  for (uint32_t id = 0; id < sender.flows().size(); ++id) {
    const core::Flow& flow = sender.flows()[id];
    if (flow.traffic.sent == 0) continue;
    flows.push_back(
        {id, flow.plane, sender.window().of(id), flow.tracker.in_flight(), flow.rtt.smoothed, flow.traffic});
  }
}

void Report::add(const link::Counters& counters) {
  for (const auto& each : link_counters) link.*each.member += counters.*each.member;
}

}  // namespace metaroce::monitor
