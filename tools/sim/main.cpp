// usage: sim [--mrc] [CASE...]
// Prints the table of docs/simulation.md: the real MetaRoCE and MRC, and a model of RoCEv2, on fabrics too
// large to build.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string_view>

#include "tools/sim/cluster.hpp"
#include "tools/sim/mrc.hpp"
#include "tools/sim/roce.hpp"
#include "tools/sim/workload.hpp"

namespace {

using namespace metaroce;
using namespace metaroce::sim;
using namespace std::chrono_literals;
using Pattern = Workload::Pattern;

struct Case {
  const char* name;
  uint32_t hosts;
  Workload workload;
};

constexpr std::array cases{
    Case{"all-to-all-64", 64, {Pattern::all_to_all, 1 << 20, 16}},
    Case{"incast-64", 64, {Pattern::incast, 4 << 20}},
    Case{"all-to-all-1024", 1024, {Pattern::all_to_all, 128 << 10, 16, 32}},
    Case{"incast-1024", 1024, {Pattern::incast, 1 << 20}},
    Case{"all-pairs-1024", 1024, {Pattern::all_to_all, 16 << 10, 64}},
};

struct Fault {
  const char* name;
  double loss;
  bool kills_a_plane;
};

constexpr std::array faults{Fault{"none", 0, false}, Fault{"1% loss", 0.01, false},
                            Fault{"dead plane", 0, true}};

constexpr uint32_t planes = 8;
constexpr Duration queue = 100us;
// Longer than a round trip through a full queue.
constexpr Duration timeout = 150us;

Topology topology(uint32_t hosts, const Fault& fault) {
  const auto radix = static_cast<uint32_t>(std::lround(std::sqrt(hosts)));
  const Link link{.mbps = 100'000, .delay = 1us, .queue = queue, .mark_after = 10us};
  Topology topology{hosts, planes, radix, radix, {link.mbps, link.delay}, link, link, 46};
  topology.down.loss = fault.loss;
  return topology;
}

// The defaults suit software on a busy kernel. These are the times of a NIC.
core::Profile nic_profile() {
  core::Profile profile;
  profile.delay_target = 20us;
  profile.average_window = 1;
  profile.omega = 10us;
  profile.default_rtt = timeout / 3;
  profile.rto_min = timeout;
  profile.rho = 5us;
  return profile;
}

std::unique_ptr<Transport> make_metaroce(Fabric& fabric) {
  auto cluster = std::make_unique<Cluster>(fabric, HostOptions{.receive_mbps = planes * 100'000, .turn = 4});
  cluster->profile = nic_profile();
  return cluster;
}

std::unique_ptr<Transport> make_mrc(Fabric& fabric) {
  auto cluster = std::make_unique<MrcCluster>(fabric, HostOptions{.turn = 4});
  cluster->profile = nic_profile();
  return cluster;
}

std::unique_ptr<Transport> make_trimmed_mrc(Fabric& fabric) {
  for (uint32_t plane = 0; plane < planes; ++plane) {
    for (Link& link : fabric.links(plane)) link.trim_after = link.queue == queue ? queue / 2 : link.queue;
  }
  return make_mrc(fabric);
}

// Its window is twice what an idle path holds.
std::unique_ptr<Transport> make_roce(Fabric& fabric) {
  return std::make_unique<Roce>(fabric, Roce::Options{.window = 56, .timeout = timeout});
}

using Contenders = std::array<std::pair<const char*, std::unique_ptr<Transport> (*)(Fabric&)>, 2>;
constexpr Contenders usual{{{"MetaRoCE", &make_metaroce}, {"RoCEv2 model", &make_roce}}};
constexpr Contenders of_mrc{{{"MRC", &make_mrc}, {"MRC, trimming", &make_trimmed_mrc}}};

void print_rows(const Case& chosen, const Contenders& contenders) {
  const auto microseconds = [](Duration time) { return static_cast<double>(time.count()) / 1000; };
  for (const Fault& fault : faults) {
    for (const auto& [name, make] : contenders) {
      Fabric fabric(topology(chosen.hosts, fault));
      const auto transport = make(fabric);
      if (fault.kills_a_plane) fabric.clock.after(20us, [&] { fabric.set_dead(1, true); });
      const Outcome outcome = run(chosen.workload, fabric, *transport);
      std::printf("| %s | %s | %s | %.0f | %.0f | %.0f | %.1f | %.1f |\n", chosen.name, fault.name, name,
                  outcome.gbps, microseconds(outcome.percentile(50)), microseconds(outcome.percentile(99)),
                  100 * transport->resent_share(), 100 * outcome.failed_share);
      std::fflush(stdout);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string_view> names(argv + 1, argv + argc);
  const bool is_mrc = std::erase(names, "--mrc") != 0;
  std::vector<Case> chosen(cases.begin(), names.empty() ? cases.end() : cases.begin());
  for (const std::string_view name : names) {
    const auto* const found = std::ranges::find(cases, name, &Case::name);
    if (found == cases.end()) {
      std::fputs("usage: sim [--mrc] [CASE...]\nSimulates the named cases, or else all of them:", stderr);
      for (const Case& known : cases) std::fprintf(stderr, " %s", known.name);
      std::fputs("\n", stderr);
      return 2;
    }
    chosen.push_back(*found);
  }
  std::puts(
      "| Simulated case | Fault | Transport | Gbit/s a receiver | Median, us | 99th percentile, us | Resent, "
      "% | Failed, % |\n"
      "|---|---|---|--:|--:|--:|--:|--:|");
  for (const Case& each : chosen) print_rows(each, is_mrc ? of_mrc : usual);
}
