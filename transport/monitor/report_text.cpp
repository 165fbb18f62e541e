// A report as text. It is written straight out, since a tree of JSON values for thousands of QPs would
// take tens of megabytes of the program's memory.
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

#include "transport/monitor/report.hpp"
#include "transport/monitor/service.hpp"

namespace metaroce::monitor {
namespace {

class Json {
 public:
  void value(uint64_t number) { text += std::to_string(number); }
  void value(core::Duration time) { value(time.count()); }
  // Names are all that it has to hold, so what would need escaping is blotted out.
  void value(std::string_view name) {
    text += '"';
    for (const char c : name) text += c < ' ' || c > '~' || c == '"' || c == '\\' ? '?' : c;
    text += '"';
  }

  Json& key(std::string_view name) {
    separate();
    value(name);
    text += ':';
    return *this;
  }
  void object(const auto& fill) {
    text += '{';
    fill();
    text += '}';
  }
  void list(const auto& items, const auto& write) {
    text += '[';
    for (const auto& item : items) {
      separate();
      write(item);
    }
    text += ']';
  }
  void counters(const auto& names, const auto& values) {
    object([&] {
      for (const auto& each : names) key(each.name).value(values.*each.member);
    });
  }

  std::string text;

 private:
  void separate() {
    if (text.back() != '{' && text.back() != '[') text += ',';
  }
};

void write_counters(Json& json, const core::Counters& counters) {
  json.key("counters").counters(transport_counters, counters);
  json.key("round_trips").list(counters.round_trips, [&](uint64_t count) { json.value(count); });
}

void write(Json& json, const PlaneReport& plane) {
  json.key("local").value(plane.path.local.to_string());
  json.key("remote").value(plane.path.remote.to_string());
  json.key("working").text += plane.working ? "true" : "false";
  json.key("counters").counters(traffic_counters, plane.traffic);
}

void write(Json& json, const FlowReport& flow) {
  json.key("id").value(flow.id);
  json.key("plane").value(flow.plane);
  json.key("window").value(flow.window);
  json.key("in_flight").value(flow.in_flight);
  json.key("rtt_ns").value(flow.rtt);
  json.key("extra_delay_ns").value(flow.extra_delay);
  json.key("counters").counters(traffic_counters, flow.traffic);
}

void write(Json& json, const QpReport& qp) {
  json.key("number").value(qp.number);
  json.key("interface").value(qp.interface);
  json.key("type").value(qp.type);
  json.key("state").value(qp.state);
  json.key("peer").value(qp.peer);
  json.key("mtu").value(qp.mtu);
  json.key("tags").value(qp.tags);
  json.key("window").value(qp.window);
  json.key("in_flight").value(qp.in_flight);
  json.key("rate_hint_gbps").value(qp.rate_hint);
  json.key("rtt_ns").value(qp.rtt);
  json.key("limit").value(qp.limit);
  json.key("competing").text += qp.is_competing ? "true" : "false";
  write_counters(json, qp.counters);
  const auto write_one = [&](const auto& item) { json.object([&] { write(json, item); }); };
  json.key("planes").list(qp.planes, write_one);
  json.key("flows").list(qp.flows, write_one);
}

}  // namespace

std::string to_json(const Report& report) {
  core::Counters total;
  for (const auto& [interface, counters] : report.devices) total += counters;
  Json json;
  json.object([&] {
    json.key("pid").value(getpid());
    json.key("program").value(program_invocation_short_name);
    json.key("age_ns").value(report.age);
    write_counters(json, total);
    json.key("link").counters(link_counters, report.link);
    json.key("controller_counters").list(report.controller_counters, [&](uint64_t count) {
      json.value(count);
    });
    json.key("qps").list(report.qps, [&](const QpReport& qp) { json.object([&] { write(json, qp); }); });
  });
  return std::move(json.text) + '\n';
}

std::string to_totals(const Report& report) {
  std::string text;
  for (const auto& [interface, counters] : report.devices) {
    if (interface.empty()) continue;
    for (const auto& each : transport_counters) {
      text += interface + ' ' + each.name + ' ' + std::to_string(counters.*each.member) + '\n';
    }
  }
  return text;
}

core::Counters ask_totals(const std::string& interface) {
  core::Counters total;
  for (const Answer& answer : ask_all(Question::totals)) {
    std::istringstream lines(answer.text.value_or(""));
    lines.imbue(std::locale::classic());
    std::string device;
    std::string name;
    for (uint64_t value = 0; lines >> device >> name >> value;) {
      const auto counter = std::ranges::find(transport_counters, name, &CounterName<core::Counters>::name);
      if (device == interface && counter != transport_counters.end()) total.*counter->member += value;
    }
  }
  return total;
}

}  // namespace metaroce::monitor
