#include "tools/command/doctor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tools/command/json.hpp"
#include "tools/command/subcommands.hpp"
#include "tools/command/table.hpp"
#include "transport/os/system.hpp"
#include "transport/psp/key_file.hpp"

namespace metaroce::command {
namespace {

using namespace std::chrono_literals;
using enum Finding::Level;

// A difference of delay that a busy host does not explain.
constexpr core::Duration noticeable = 700us;

// False, and a finding, if the check could not be made.
bool attempt(const std::string& subject, Findings& findings, const auto& check) {
  try {
    check();
    return true;
  } catch (const std::runtime_error& error) {
    findings.push_back({fault, subject, error.what()});
    return false;
  }
}

std::string name_of(const wire::Path& path) {
  return fmt::format("{} -> {}", path.local.to_string(), path.remote.to_string());
}

Finding judge_loss(const Echoes& plane, const settings::Settings& settings) {
  const std::string subject = name_of(plane.path);
  if (plane.refused == plane.sent) {
    return {fault, subject, "this host cannot send there",
            "check its routes (`ip route get`) and its firewall"};
  }
  if (plane.mismatch)
    return {fault, subject, describe(*plane.mismatch), "give both hosts the same `key_file`"};
  if (plane.round_trips.empty()) {
    if (settings.link == "udp") {
      if (auto explained = explain_silence(subject, plane.path, settings.udp_port)) return *explained;
    }
    return {fault, subject, "no answer",
            "run a MetaRoCE program or `metaroce ping --serve` there; if one runs, check the links, the "
            "routes both ways, and that firewalls pass its UDP port"};
  }
  if (plane.lost() == 0)
    return {ok, subject, fmt::format("no loss, round trip {} us", microseconds(plane.median()))};
  const double lost = share(plane.lost(), plane.sent);
  return {lost < 1 ? warning : fault, subject,
          fmt::format("lossy: {:.1f}% of small echoes or their replies are lost", lost),
          "look for a bad cable, port or queue on this plane; the setting `drained` keeps traffic off it "
          "meanwhile"};
}

// Each source port keeps to one path. So a delay that differs between ports is length, and one that varies on
// the same port is a queue.
void judge_delays(const Echoes& plane, Findings& findings) {
  const std::string subject = name_of(plane.path);
  std::vector<core::Duration> leasts, excesses;
  for (const auto& [port, round_trips] : plane.by_port) {
    leasts.push_back(round_trips.front());
    excesses.push_back(round_trips[round_trips.size() * 3 / 4] - round_trips.front());
  }
  std::ranges::sort(leasts);
  std::ranges::sort(excesses);
  const core::Duration queue = excesses[excesses.size() / 2],
                       longer = leasts[leasts.size() * 7 / 8] - leasts.front();
  if (const double overtaken = share(plane.overtaken, plane.sent); overtaken >= 0.5) {
    findings.push_back({warning, subject,
                        fmt::format("reordering: {:.1f}% of echoes are overtaken on their path", overtaken),
                        "look for a switch or bond that sprays each flow; `sack_mode = \"delayed\"` waits "
                        "for late packets"});
  } else if (queue > noticeable) {
    findings.push_back(
        {warning, subject,
         fmt::format("a competing queue: other traffic varies the round trip by {} us", microseconds(queue)),
         "a QP takes about half of that link; give `data_dscp` a switch queue of its own to keep delay low"});
  } else if (longer > noticeable) {
    findings.push_back({warning, subject,
                        fmt::format("uneven paths: some round trips are {} us longer", microseconds(longer)),
                        "a QP uses them all, but messages complete at the pace of the longest"});
  }
}

void judge_lengths(std::span<const Echoes> planes, Findings& findings) {
  core::Duration shortest = core::Duration::max();
  for (const Echoes& plane : planes) {
    if (!plane.round_trips.empty()) shortest = std::min(shortest, plane.round_trips.front());
  }
  for (const Echoes& plane : planes) {
    if (plane.round_trips.empty() || plane.round_trips.front() - shortest < noticeable) continue;
    findings.push_back({warning, name_of(plane.path),
                        fmt::format("uneven paths: its round trip is {} us longer than another plane's",
                                    microseconds(plane.round_trips.front() - shortest)),
                        "a QP uses them all, but messages complete at the pace of the longest"});
  }
}

// `sizes` has the echoes of one path, from the smallest up.
Finding judge_mtu(std::span<const Echoes> sizes) {
  const std::string subject = name_of(sizes[0].path);
  const auto stuck = std::ranges::find_if(sizes, [](const Echoes& each) { return each.round_trips.empty(); });
  if (stuck == sizes.end())
    return {ok, subject, fmt::format("a path MTU of {} gets through", sizes.back().mtu)};
  return {fault, subject,
          fmt::format("wrong MTU: programs will use a path MTU of {}, but {} gets through", sizes.back().mtu,
                      stuck == sizes.begin() ? "none" : fmt::format("no more than {}", stuck[-1].mtu)),
          fmt::format("raise the MTU of {} to {}, or lower every host's",
                      stuck->refused == stuck->sent ? "this host's interface"
                                                    : "the far host and of every switch on the way",
                      link_mtu_for(sizes.back().mtu))};
}

void check_way_to(const std::string& host, const settings::Settings& settings,
                  std::span<const netdev::Interface> interfaces, Findings& findings) {
  std::vector<Echoes> planes;
  uint32_t mtu = 0;
  for (const wire::Path& path : paths_to(host, settings)) {
    planes.push_back({path});
    const auto interface = std::ranges::find(interfaces, path.interface, &netdev::Interface::index);
    if (interface != interfaces.end()) mtu = std::max(mtu, path_mtu_of(*interface, settings));
  }
  Echoer echoer(settings, planes);
  echoer.measure(planes, {320, 4ms, 2s, 2});
  for (const Echoes& plane : planes) {
    findings.push_back(judge_loss(plane, settings));
    check_address_translation(name_of(plane.path), plane.path, findings);
    if (!plane.round_trips.empty()) judge_delays(plane, findings);
    std::vector<Echoes> sizes;
    for (uint32_t size = 256; size <= mtu; size *= 2) sizes.push_back({plane.path, size});
    if (plane.round_trips.empty() || sizes.empty()) continue;
    echoer.measure(sizes, {30, 3ms, 1s});
    findings.push_back(judge_mtu(sizes));
  }
  judge_lengths(planes, findings);
}

Findings check_all(const std::vector<std::string>& hosts) {
  Findings findings;
  settings::Settings settings;
  if (!attempt("kernel", findings, os::require_kernel)) return findings;
  if (!attempt("settings", findings, [&] { settings = settings::load(); })) return findings;
  const std::string file = settings::explain().file;
  findings.push_back({ok, "settings", file.empty() ? "no file" : "from " + file});
  if (settings.inject.any()) {
    findings.push_back({warning, "settings", "they inject faults", "unset the inject_ settings"});
  }

  if (!settings.key_file.empty()) {
    if (!attempt("key", findings, [&] { psp::read_key_file(settings.key_file); })) return findings;
    findings.push_back({ok, "key", "from " + settings.key_file + ", so every packet is encrypted"});
  }
  const bool has_port = attempt("port", findings, [&] { link::PortGroup(settings.udp_port).claim(); });
  if (has_port) {
    findings.push_back({ok, "port", fmt::format("UDP port {} is yours to use", settings.udp_port)});
    attempt("libibverbs", findings, [&] { check_verbs(findings); });
  }
  check_limits(settings, findings);
  const auto interfaces = netdev::list_interfaces(netdev::Speeds::ask, settings.framing());
  for (const netdev::Interface& each : interfaces) {
    const bool is_device = settings.devices.empty() ? each.up && !each.loopback && !each.addresses.empty()
                                                    : std::ranges::count(settings.devices, each.name) != 0;
    if (is_device) check_interface(each, settings, findings);
  }
  const auto routed =
      std::ranges::find_if(interfaces, [](const auto& each) { return !each.loopback && each.is_routable(); });
  if (routed != interfaces.end() && settings.link == "udp")
    check_connection_tracking(routed->addresses.front(), settings.udp_port, findings);
  check_planes(settings, interfaces, findings);
  attempt("programs", findings,
          [&] { std::ranges::copy(examine(Figures::ask()), std::back_inserter(findings)); });
  for (const std::string& host : hosts) {
    if (has_port) attempt(host, findings, [&] { check_way_to(host, settings, interfaces, findings); });
  }
  return findings;
}

}  // namespace

int doctor(Arguments& arguments) {
  std::vector<std::string> hosts;
  bool json = false;
  arguments.option("hosts", hosts,
                   "Also test each plane to these, for loss, reordering, queues, uneven paths and its MTU");
  arguments.flag("--json", json, "Print JSON");
  arguments.parse();
  const Findings findings = check_all(hosts);
  fmt::print("{}", json ? to_json(findings) + '\n' : to_lines(findings));
  return std::ranges::count(findings, fault, &Finding::level) == 0 ? 0 : 1;
}

}  // namespace metaroce::command
