#include <fmt/core.h>

#include <algorithm>

#include "tools/command/json.hpp"
#include "tools/command/subcommands.hpp"
#include "tools/command/table.hpp"

namespace metaroce::command {
namespace {

core::Duration from_seconds(double seconds) { return core::Duration(static_cast<int64_t>(seconds * 1e9)); }

std::string remark_on(const Echoes& plane, bool asked_a_qp) {
  if (plane.refused == plane.sent) return "this host cannot send it: no route, or beyond the MTU";
  if (plane.mismatch) return describe(*plane.mismatch);
  if (plane.round_trips.empty()) return "no answer";
  if (!asked_a_qp) return "-";
  return plane.error == wire::EchoError::none ? "the QP is ready"
         : plane.error == wire::EchoError::unknown_qp
             ? "no such QP"
             : fmt::format("error state {}", static_cast<int>(plane.error));
}

void print(std::span<const Echoes> planes, bool asked_a_qp) {
  Table table({"LOCAL", "REMOTE", "SENT", "LOST%", "MIN us", "MEDIAN us", "MAX us", "REMARK"});
  for (const Echoes& plane : planes) {
    const bool silent = plane.round_trips.empty();
    table.add({plane.path.local.to_string(), plane.path.remote.to_string(), std::to_string(plane.sent),
               fmt::format("{:.1f}", share(plane.lost(), plane.sent)),
               silent ? "-" : microseconds(plane.round_trips.front()),
               silent ? "-" : microseconds(plane.median()),
               silent ? "-" : microseconds(plane.round_trips.back()), remark_on(plane, asked_a_qp)});
  }
  fmt::print("{}", table.to_lines());
  if (std::ranges::all_of(planes,
                          [](const Echoes& plane) { return plane.round_trips.empty() && !plane.mismatch; })) {
    fmt::print("A host answers only while it runs a MetaRoCE program, such as `metaroce ping --serve`.\n");
  }
}

}  // namespace

int ping(Arguments& arguments) {
  std::vector<std::string> hosts;
  unsigned count = 100;
  double interval = 0.01;
  double timeout = 1;
  unsigned mtu = 0;
  unsigned qp = Echoer::any_qp;
  bool json = false;
  bool serve = false;
  arguments.option("hosts", hosts, "Names or addresses");
  arguments.option("-c,--count", count, "Echoes on each plane");
  arguments.option("-i,--interval", interval, "Seconds between them");
  arguments.option("-W,--timeout", timeout, "Seconds to wait for the last");
  arguments.option("-m,--mtu", mtu, "Make each as long as a data packet with this path MTU");
  arguments.option("--qp", qp, "Ask this QP, which says whether it is ready");
  arguments.flag("--json", json, "Print JSON");
  arguments.flag("--serve", serve, "Only answer others, until interrupted");
  arguments.parse();
  if (hosts.empty() != serve) arguments.refuse("name a host, or else give --serve");
  if (count < 1 || count > 1000'000) arguments.refuse("--count must be from 1 to 1000000");
  if (!(interval >= 0.0001 && interval <= 3600)) arguments.refuse("--interval must be from 0.0001 to 3600");
  if (!(timeout > 0 && timeout <= 3600)) arguments.refuse("--timeout must be above 0, and at most 3600");
  if (mtu > 8192) arguments.refuse("--mtu must be at most 8192");

  const settings::Settings settings = settings::load();
  std::vector<Echoes> planes;
  for (const std::string& host : hosts) {
    for (const wire::Path& path : paths_to(host, settings)) planes.push_back({path, mtu});
  }
  Echoer echoer(settings, planes);
  if (serve) {
    fmt::print("Answering echoes on UDP port {}.\n", settings.udp_port);
    std::fflush(stdout);
    echoer.serve();
  }
  echoer.measure(planes, {count, from_seconds(interval), from_seconds(timeout)}, qp);
  if (json) {
    fmt::print("{}\n", to_json(planes));
  } else {
    print(planes, qp != Echoer::any_qp);
  }
  return std::ranges::any_of(planes, [](const Echoes& plane) { return plane.round_trips.empty(); }) ? 1 : 0;
}

}  // namespace metaroce::command
