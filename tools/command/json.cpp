#include "tools/command/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace metaroce::command {
namespace {

using Json = nlohmann::ordered_json;

// A file's name need not be UTF-8.
std::string text_of(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// A counter that another version does not have is 0.
template <typename Counters, size_t count>
Counters counters_in(const Json& json, const std::array<monitor::CounterName<Counters>, count>& names) {
  Counters counters;
  for (const auto& each : names) counters.*each.member = json.value(each.name, uint64_t{0});
  return counters;
}

// It may be another user's, and go to root's terminal.
std::string word_in(const Json& json) {
  std::string word = json.get<std::string>();
  std::ranges::replace_if(word, [](unsigned char each) { return each < ' ' || each > '~'; }, '?');
  return word;
}

core::Duration time_in(const Json& json) { return core::Duration(json.get<int64_t>()); }

wire::Address address_in(const Json& json) {
  return wire::Address::parse(json.get<std::string>()).value_or(wire::Address{});
}

core::Counters transport_counters_of(const Json& json) {
  core::Counters counters = counters_in(json.at("counters"), monitor::transport_counters);
  json.at("round_trips").get_to(counters.round_trips);
  return counters;
}

monitor::QpReport qp_in(const Json& json) {
  monitor::QpReport qp;
  json.at("interface").get_to(qp.interface);
  json.at("type").get_to(qp.type);
  qp.state = word_in(json.at("state"));
  json.at("number").get_to(qp.number);
  json.at("peer").get_to(qp.peer);
  json.at("mtu").get_to(qp.mtu);
  json.at("tags").get_to(qp.tags);
  json.at("window").get_to(qp.window);
  json.at("in_flight").get_to(qp.in_flight);
  json.at("rate_hint_gbps").get_to(qp.rate_hint);
  qp.rtt = time_in(json.at("rtt_ns"));
  qp.limit = word_in(json.value("limit", Json("")));
  qp.is_competing = json.value("competing", false);
  qp.counters = transport_counters_of(json);
  for (const Json& plane : json.at("planes")) {
    qp.planes.push_back({{address_in(plane.at("local")), address_in(plane.at("remote"))},
                         plane.at("working"),
                         counters_in(plane.at("counters"), monitor::traffic_counters)});
  }
  for (const Json& flow : json.at("flows")) {
    qp.flows.push_back({flow.at("id"), flow.at("plane"), flow.at("window"), flow.at("in_flight"),
                        time_in(flow.at("rtt_ns")),
                        counters_in(flow.at("counters"), monitor::traffic_counters),
                        core::Duration(flow.value("extra_delay_ns", int64_t{0}))});
  }
  return qp;
}

Json json_of(const settings::Value& value) {
  return std::visit([](const auto& held) { return Json(held); }, value);
}

Json json_of(std::span<const Finding> findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"level", name_of(finding.level)},
                    {"subject", finding.subject},
                    {"text", finding.text},
                    {"cure", finding.cure}});
  }
  return list;
}

}  // namespace

Process parse_report(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    Process process{.pid = json.at("pid"),
                    .program = word_in(json.at("program")),
                    .time = time_in(json.at("age_ns")),
                    .counters = transport_counters_of(json),
                    .link = counters_in(json.at("link"), monitor::link_counters),
                    .report = text};
    for (const Json& qp : json.at("qps")) process.qps.push_back(qp_in(qp));
    return process;
  } catch (const Json::parse_error&) {
    throw std::runtime_error("it is not whole JSON");
  } catch (const Json::exception& error) {
    const std::string reason = error.what();
    throw std::runtime_error(reason.substr(reason.find(' ') + 1));
  }
}

std::string to_json(const settings::Value& value) { return text_of(json_of(value), -1); }

std::string to_json(const settings::Explanation& explanation) {
  Json json{{"file", explanation.file.empty() ? Json() : Json(explanation.file)},
            {"settings", Json::object()},
            {"profiles", Json::object()}};
  for (const auto& line : explanation.lines) {
    Json& table = line.profile.empty() ? json["settings"] : json["profiles"][line.profile];
    table[line.key] = {{"value", json_of(line.value)}, {"origin", line.origin}};
  }
  return text_of(json);
}

std::string to_json(const Figures& figures, std::span<const Finding> findings) {
  Json json{{"processes", Json::array()}, {"silent", figures.silent}, {"findings", json_of(findings)}};
  for (const Process& process : figures.processes) {
    Json& report = json["processes"].emplace_back(Json::parse(process.report));
    if (!process.user.empty()) report["user"] = process.user;
  }
  return text_of(json);
}

std::string to_json(std::span<const Echoes> planes) {
  Json list = Json::array();
  for (const Echoes& plane : planes) {
    Json& json = list.emplace_back(Json{{"local", plane.path.local.to_string()},
                                        {"remote", plane.path.remote.to_string()},
                                        {"sent", plane.sent},
                                        {"received", plane.round_trips.size()},
                                        {"refused", plane.refused},
                                        {"error_state", static_cast<int>(plane.error)}});
    if (plane.mismatch) json["mismatch"] = describe(*plane.mismatch);
    if (plane.round_trips.empty()) continue;
    json["rtt_ns"] = {{"min", plane.round_trips.front().count()},
                      {"median", plane.median().count()},
                      {"max", plane.round_trips.back().count()}};
  }
  return text_of({{"planes", list}});
}

std::string to_json(std::span<const Finding> findings) { return text_of({{"findings", json_of(findings)}}); }

}  // namespace metaroce::command
