// The reports of this user's processes, or for root of all, read back.
#pragma once

#include <string>
#include <vector>

#include "transport/monitor/report.hpp"

namespace metaroce::command {

struct Process {
  // Of all its QPs, one for each pair of addresses. It works if it does for every QP that is not in error.
  std::vector<monitor::PlaneReport> planes() const;

  int pid = 0;
  std::string program;
  std::string user;        // Only if root has asked.
  core::Duration time{0};  // What the counters cover.
  core::Counters counters;
  link::Counters link;
  std::vector<monitor::QpReport> qps;
  std::string report;  // As it came.
};

struct Figures {
  static Figures ask();
  // From files that the setting `report` has written.
  static Figures read(const std::vector<std::string>& files);

  // With each counter at its growth since then.
  Figures since(const Figures& earlier) const;

  std::vector<Process> processes;
  std::vector<int> silent;  // Those that did not answer.
};

// As a percentage.
inline double share(uint64_t part, uint64_t whole) { return whole == 0 ? 0 : 100.0 * part / whole; }

// Tables for a person: of processes, planes, QPs and, if asked, flows. 0 rows is no limit.
std::string to_tables(const Figures& figures, bool flows, size_t most_rows);
std::string to_prometheus(const Figures& figures, bool flows);

}  // namespace metaroce::command
