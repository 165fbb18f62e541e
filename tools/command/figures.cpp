#include "tools/command/figures.hpp"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>

#include "tools/command/json.hpp"
#include "transport/monitor/service.hpp"

namespace metaroce::command {
namespace {

// A counter that fell belongs to a new thing with an old name.
template <typename Counters>
void subtract(Counters& now, const Counters& before, const auto& names) {
  for (const auto& each : names) {
    if (now.*each.member >= before.*each.member) now.*each.member -= before.*each.member;
  }
}

// Calls `subtract_one` with each item that was also there before.
template <typename Item>
void subtract_each(std::vector<Item>& now, const std::vector<Item>& before, auto name_of, auto subtract_one) {
  std::map<decltype(name_of(now[0])), const Item*> by_name;
  for (const Item& item : before) by_name[name_of(item)] = &item;
  for (Item& item : now) {
    if (const auto found = by_name.find(name_of(item)); found != by_name.end())
      subtract_one(item, *found->second);
  }
}

auto ends_of(const monitor::PlaneReport& plane) { return std::pair(plane.path.local, plane.path.remote); }

void subtract_qp(monitor::QpReport& now, const monitor::QpReport& before) {
  const auto subtract_traffic = [](auto& way, const auto& earlier) {
    subtract(way.traffic, earlier.traffic, monitor::traffic_counters);
  };
  subtract(now.counters, before.counters, monitor::transport_counters);
  subtract_each(now.planes, before.planes, ends_of, subtract_traffic);
  subtract_each(now.flows, before.flows, [](const auto& flow) { return flow.id; }, subtract_traffic);
}

void subtract_process(Process& now, const Process& before) {
  if (now.time <= before.time) return;
  now.time -= before.time;
  subtract(now.counters, before.counters, monitor::transport_counters);
  subtract(now.link, before.link, monitor::link_counters);
  subtract_each(now.qps, before.qps, [](const auto& qp) { return qp.number; }, subtract_qp);
}

std::string name_of(uid_t user) {
  const passwd* const entry = getpwuid(user);
  return entry != nullptr ? entry->pw_name : std::to_string(user);
}

}  // namespace

std::vector<monitor::PlaneReport> Process::planes() const {
  std::map<std::pair<wire::Address, wire::Address>, monitor::PlaneReport> sums;
  for (const auto& qp : qps) {
    for (const auto& plane : qp.planes) {
      auto& sum = sums.try_emplace(ends_of(plane), monitor::PlaneReport{plane.path, true}).first->second;
      sum.working &= plane.working || qp.state == "ERR";
      for (const auto& each : monitor::traffic_counters)
        sum.traffic.*each.member += plane.traffic.*each.member;
    }
  }
  std::vector<monitor::PlaneReport> all;
  all.reserve(sums.size());
  for (const auto& [ends, sum] : sums) all.push_back(sum);
  return all;
}

Figures Figures::ask() {
  Figures figures;
  const auto users = geteuid() == 0 ? monitor::Users::all : monitor::Users::own;
  for (const monitor::Answer& answer : monitor::ask_all(monitor::Question::report, users)) {
    try {
      Process& process = figures.processes.emplace_back(parse_report(answer.text.value_or("")));
      if (users == monitor::Users::all) process.user = name_of(answer.user);
    } catch (const std::runtime_error&) {
      // One user's nonsense must not hide the others' figures.
      figures.silent.push_back(answer.pid);
    }
  }
  return figures;
}

Figures Figures::read(const std::vector<std::string>& files) {
  Figures figures;
  for (const std::string& name : files) {
    std::ifstream file(name);
    std::string text;
    for (std::string line; std::getline(file, line);) text += line + '\n';
    if (!file.eof()) throw std::runtime_error(fmt::format("cannot read {}: {}", name, std::strerror(errno)));
    if (text.empty())
      throw std::runtime_error(name + " is empty: a report is written when its process exits");
    try {
      // Processes that share a file write a line each. No indented line starts a report.
      for (size_t start = 0, end = 0; start < text.size(); start = end) {
        end = std::min(text.find("\n{", start + 1), text.size());
        figures.processes.push_back(parse_report(text.substr(start, end - start)));
      }
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(
          fmt::format("{} is not what the setting `report` writes: {}", name, error.what()));
    }
  }
  return figures;
}

Figures Figures::since(const Figures& earlier) const {
  Figures growth = *this;
  subtract_each(
      growth.processes, earlier.processes, [](const Process& each) { return std::pair(each.user, each.pid); },
      subtract_process);
  return growth;
}

}  // namespace metaroce::command
