#include "tools/command/findings.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace metaroce::command {
namespace {

using enum Finding::Level;

// A little of anything is normal.
bool stands_out(uint64_t part, uint64_t whole, double percent, uint64_t least = 5) {
  return part >= least && share(part, whole) >= percent;
}

class Examination {
 public:
  Examination(const Process& process, Findings& findings) : process_(process), findings_(findings) {
    examine_link(process.link);
    for (const auto& plane : process.planes()) examine_plane(plane);
    examine_qps();
  }

 private:
  void add(Finding::Level level, const std::string& text, const std::string& cure) {
    findings_.push_back({level, fmt::format("{}[{}]", process_.program, process_.pid), text, cure});
  }

  void examine_link(const link::Counters& link) {
    if (link.tx_too_large != 0) {
      add(fault, fmt::format("{} packets were too large for the MTU of their interface", link.tx_too_large),
          "give the program a path MTU no larger than `ibv_devinfo` shows, and every plane the same MTU");
    }
    if (stands_out(link.tx_dropped - link.tx_too_large, link.tx_packets + link.tx_dropped, 0.5)) {
      add(warning, fmt::format("this host's kernel refused {} packets", link.tx_dropped - link.tx_too_large),
          "look for a missing route, a firewall rule or a full queue (`tc -s qdisc`) on this host");
    }
    if (stands_out(link.rx_overflow, link.rx_packets, 0.01)) {
      add(warning, fmt::format("its socket was full, and dropped {} batches", link.rx_overflow),
          "raise net.core.rmem_max, or leave the program a free core");
    }
    if (link.rx_unchosen != 0) {
      add(warning,
          fmt::format("it dropped {} packets from interfaces that it has not chosen", link.rx_unchosen),
          "if they are its peers', add their interface to --dev or to the setting `devices`");
    }
    if (link.injected_faults != 0) {
      add(warning, fmt::format("its settings injected {} faults", link.injected_faults),
          "unset the inject_ settings");
    } else if (const uint64_t damaged = process_.counters.drop_bad_mcrc + process_.counters.drop_bad_icrc) {
      add(warning, fmt::format("{} packets arrived damaged", damaged),
          "look for a faulty link or NIC, or for other traffic to the UDP port");
    }
  }

  void examine_plane(const monitor::PlaneReport& plane) {
    const std::string remote = plane.path.remote.to_string();
    const std::string name = fmt::format("plane {} -> {}", plane.path.local.to_string(), remote);
    const std::string test = fmt::format("`metaroce doctor {}` tells a lossy link from a wrong MTU", remote);
    const core::Traffic& traffic = plane.traffic;
    if (!plane.working) {
      add(fault, name + " is out of use: it is down, drained or silent", test);
    } else if (stands_out(traffic.lost, traffic.sent, 0.5) && 4 * traffic.reordered > traffic.lost) {
      add(warning,
          fmt::format("{} reorders packets, so {:.1f}% are sent twice", name,
                      share(traffic.lost, traffic.sent)),
          "look for a switch or bond that sprays each flow; `sack_mode = \"delayed\"` waits for late "
          "packets");
    } else if (std::ranges::any_of(process_.qps, &monitor::QpReport::is_competing)) {
      // That queue explains loss and timeouts.
    } else if (stands_out(traffic.lost, traffic.sent, 0.5)) {
      add(warning, fmt::format("{} loses {:.1f}% of its packets", name, share(traffic.lost, traffic.sent)),
          test);
    } else if (stands_out(traffic.timed_out, traffic.sent, 5)) {
      add(warning,
          fmt::format("{}: {:.0f}% of its packets time out", name, share(traffic.timed_out, traffic.sent)),
          test + "; if it finds neither, a host is short of cores, and a longer `rto_min` helps");
    }
    if (stands_out(traffic.marked, traffic.sent, 5)) {
      add(warning,
          fmt::format("{} is congested: {:.0f}% of its packets are marked", name,
                      share(traffic.marked, traffic.sent)),
          "other traffic shares a link, or one link is slower than the rest");
    }
  }

  // One finding for all the QPs that have a symptom: a job may have thousands.
  void add_for_qps(Finding::Level level, bool (*has_it)(const monitor::QpReport&), const char* text,
                   const char* cure) {
    const auto first = std::ranges::find_if(process_.qps, has_it);
    if (first == process_.qps.end()) return;
    const auto others = std::count_if(first + 1, process_.qps.end(), has_it);
    const std::string host = first->planes.empty() ? "its peer" : first->planes[0].path.remote.to_string();
    const auto filled = [&](const char* form) {
      return fmt::format(fmt::runtime(form), fmt::arg("host", host), fmt::arg("peer", first->peer),
                         fmt::arg("mtu", first->mtu));
    };
    add(level,
        fmt::format("QP {:#x}{} {}", first->number, others == 0 ? "" : fmt::format(", like {} more,", others),
                    filled(text)),
        filled(cure));
  }

  void examine_qps() {
    using Qp = const monitor::QpReport&;
    add_for_qps(
        fault, [](Qp qp) { return stands_out(qp.counters.brnr_bits_received, qp.counters.data_sent, 10, 1); },
        "waits for QP {peer:#x} on {host}, which has no receive buffer posted (BRNR)",
        "the receiving program must post receives earlier, or more of them");
    add_for_qps(
        fault,
        [](Qp qp) {
          return stands_out(qp.counters.brnr_sent, qp.counters.brnr_sent + qp.counters.data_received, 10, 1);
        },
        "has no receive buffer posted, and refuses what {host} sends (BRNR)",
        "this program must post receives earlier, or more of them");
    add_for_qps(
        fault, [](Qp qp) { return stands_out(qp.counters.hrnr_received, qp.counters.data_sent, 25); },
        "waits for QP {peer:#x} on {host}, which is not ready or is gone (HRNR)",
        "see whether that program has ended, or has not taken its QP to RTR");
    add_for_qps(
        fault,
        [](Qp qp) {
          return qp.counters.timeouts >= 3 && qp.counters.acks_received + qp.counters.hrnr_received == 0;
        },
        "gets no answer from {host} to packets with a path MTU of {mtu}",
        "`metaroce doctor {host}` tells a dead peer or link from a wrong MTU");
    add_for_qps(
        fault, [](Qp qp) { return qp.counters.naks_sent_invalid + qp.counters.naks_received_invalid != 0; },
        "and its peer on {host} disagree about a request",
        "see that both ends have a path MTU of {mtu}, and that receives are large enough");
    add_for_qps(
        fault, [](Qp qp) { return qp.counters.naks_sent_access + qp.counters.naks_received_access != 0; },
        "met an access error with {host}", "check the rkey, the address and the rights of the memory region");
    add_for_qps(
        warning, [](Qp qp) { return qp.is_competing && qp.counters.data_sent != 0; },
        "competes with other traffic, such as TCP, that keeps a queue on the way to {host}",
        "it takes about half of that link; give `data_dscp` a switch queue of its own to keep delay low");
    add_for_qps(
        warning,
        [](Qp qp) {
          const auto is_longer = [](const monitor::FlowReport& flow) {
            return flow.window > 1 && flow.extra_delay > std::chrono::microseconds(700);
          };
          return !qp.is_competing && std::ranges::any_of(qp.flows, is_longer);
        },
        "has uneven paths to {host}: some are longer than others",
        "it uses them all, but messages complete at the pace of the longest; `stat --flows` shows their "
        "round trips");
    add_for_qps(
        warning, [](Qp qp) { return qp.state == "ERR"; }, "is in the error state",
        "its first failed completion says why; so does the setting `log`");
  }

  const Process& process_;
  Findings& findings_;
};

}  // namespace

const char* name_of(Finding::Level level) {
  return level == ok ? "ok" : level == warning ? "warning" : "fault";
}

std::string to_lines(std::span<const Finding> findings) {
  std::string lines;
  for (const Finding& finding : findings) {
    lines += fmt::format("{:8}{}: {}\n", name_of(finding.level), finding.subject, finding.text);
    if (!finding.cure.empty()) lines += fmt::format("{:8}-> {}\n", "", finding.cure);
  }
  return lines;
}

Findings examine(const Figures& figures) {
  Findings findings;
  for (const Process& process : figures.processes) Examination(process, findings);
  for (const int pid : figures.silent) {
    findings.push_back(
        {warning, fmt::format("process {}", pid), "does not answer", "resume it if it is stopped"});
  }
  return findings;
}

}  // namespace metaroce::command
