#include "transport/settings/settings.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "transport/settings/file.hpp"
#include "transport/settings/keys.hpp"
#include "transport/settings/spelling.hpp"

namespace metaroce::settings {
namespace {

// Where the keys that are not at their defaults were set.
using Origins = std::map<std::string, std::string>;

Error fault_at(const std::string& origin, const std::string& fault) {
  return Error(origin.empty() ? fault : origin + ": " + fault);
}

Error unknown_key(const Assignment& given) {
  const std::string nearest = nearest_key(given.key);
  if (nearest == given.key) {
    const bool in_profile = nearest == prefixes_key().name;
    return fault_at(given.origin, nearest + (in_profile ? " belongs in a [profile.NAME] table"
                                                        : " holds for the whole process, not for a profile; "
                                                          "put it before the first table"));
  }
  return fault_at(given.origin, "there is no setting " + excerpt(given.key) + "; " +
                                    (nearest.empty() ? "`metaroce config --defaults` lists them all"
                                                     : "did you mean " + nearest + "?"));
}

// False if the key is none of `keys`.
template <typename Target>
bool assign(const std::vector<Key<Target>>& keys, Target& target, const Assignment& given, Origins& origins) {
  const auto key = std::ranges::find(keys, given.key, &Key<Target>::name);
  if (key == keys.end()) return false;
  if (!key->set(target, given.value)) {
    const std::string text = excerpt(given.value.text);
    const std::string shown = given.value.form == Written::Form::text   ? '"' + text + '"'
                              : given.value.form == Written::Form::list ? '[' + text + ']'
                                                                        : text;
    const bool needs_unit = key->allowed.starts_with("a time");
    throw fault_at(given.origin, key->name + " cannot be " + shown + "; it must be " + key->allowed +
                                     (needs_unit ? ", with its unit (ns, us, ms or s)" : ""));
  }
  origins[key->name] = given.origin;
  return true;
}

// The rules that bind two keys.
void check(const core::Profile& profile, const Origins& origins) {
  const auto require = [&](bool holds, const std::string& a, const std::string& b, const std::string& rule) {
    if (holds) return;
    std::string places;
    for (const std::string& key : {a, b}) {
      if (origins.contains(key)) places += (places.empty() ? "" : " and ") + origins.at(key);
    }
    throw fault_at(places, rule);
  };
  require(profile.max_ack_age * profile.fwnd_max < 32768, "max_ack_age", "fwnd_max",
          "max_ack_age (" + std::to_string(profile.max_ack_age) + ") times fwnd_max (" +
              std::to_string(profile.fwnd_max) +
              ") must be less than 32768, or an old ack could pass for new");
  const auto shown = [](core::Duration time) { return std::get<std::string>(Time().show(time)); };
  require(
      profile.rto_min <= profile.rto_max, "rto_min", "rto_max",
      "rto_min (" + shown(profile.rto_min) + ") must not exceed rto_max (" + shown(profile.rto_max) + ")");
}

void check_encryption(const Settings& settings, const std::string& origin) {
  if (settings.link != "udp")
    throw fault_at(origin, "the link \"" + settings.link + "\" cannot encrypt; use \"udp\"");
  for (const auto& [top, beneath] : settings.backends) {
    if (const std::string& sender = beneath.empty() ? top : beneath; sender != "software")
      throw fault_at(origin, "the back end " + excerpt(sender) + " cannot encrypt; use \"software\"");
  }
}

void check_mrc(const Settings& settings) {
  const auto require = [](bool holds, const std::string& rule) {
    if (!holds) throw Error("transport = \"mrc\" " + rule);
  };
  require(settings.key_file.empty(), "cannot encrypt; unset key_file, or use \"metaroce\"");
  require(settings.link == "udp", "needs link = \"udp\"");
  require(settings.mrc_port != settings.udp_port, "needs an mrc_port other than udp_port");
  require(std::ranges::count(settings.backends, "software", &BackendChoice::top) != 0,
          "needs the back end \"software\"");
  const auto check_classes = [&](const core::Profile& profile) {
    for (const uint32_t dscp : {profile.data_dscp, profile.ack_dscp, profile.mrc_trimmable_dscp}) {
      require(!settings.is_trimmed(dscp), "takes DSCP " + std::to_string(dscp) +
                                              " for that of trimmed packets; set another mrc_trimmed_dscp or "
                                              "mrc_last_hop_dscp");
    }
  };
  check_classes(settings.profile);
  for (const NamedProfile& named : settings.profiles) check_classes(named.profile);
}

std::vector<Assignment> read_environment() {
  std::vector<Assignment> assignments;
  if (getauxval(AT_SECURE) != 0) return assignments;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (!text.starts_with(variable_prefix) || equals == std::string_view::npos) continue;
    const std::string name(text.substr(0, equals));
    // Other variables of the project share the prefix, so only a near miss is a fault.
    const std::string key = nearest_key(name.substr(variable_prefix.size()));
    if (key.empty()) continue;
    if (name != variable_for(key)) {
      throw fault_at(excerpt(name), "there is no such setting; did you mean " + variable_for(key) + "?");
    }
    assignments.push_back({key, {std::string(text.substr(equals + 1))}, name});
  }
  return assignments;
}

struct Loader {
  Loader() {
    const std::vector<Assignment> environment = read_environment();
    for (const Assignment& given : file.top.assignments) assign_at_top(given);
    for (const Assignment& given : environment) {
      // An empty variable clears a list or a file's name, and is otherwise as good as unset.
      Settings scratch;
      const auto key = std::ranges::find(process_keys(), given.key, &Key<Settings>::name);
      const bool clears = key != process_keys().end() && key->set(scratch, {});
      if (clears || !given.value.text.empty()) assign_at_top(given);
    }
    check(settings.profile, origins[""]);
    if (!settings.key_file.empty()) check_encryption(settings, origins[""].at("key_file"));
    for (const Section& section : file.profiles) add_profile(section, environment);
    if (settings.uses_mrc()) check_mrc(settings);
  }

  void assign_at_top(const Assignment& given) {
    if (assign(process_keys(), settings, given, origins[""])) return;
    if (!assign(profile_keys(), settings.profile, given, origins[""])) throw unknown_key(given);
  }

  void add_profile(const Section& section, const std::vector<Assignment>& environment) {
    NamedProfile named{.name = section.name, .profile = settings.profile};
    Origins& from = origins[section.name] = origins[""];
    for (const Assignment& given : section.assignments) {
      if (assign({prefixes_key()}, named, given, from)) continue;
      if (!assign(profile_keys(), named.profile, given, from)) throw unknown_key(given);
    }
    for (const Assignment& given : environment) {
      if (!given.value.text.empty()) assign(profile_keys(), named.profile, given, from);
    }
    check(named.profile, from);
    if (named.prefixes.empty()) {
      throw fault_at(section.origin, "profile " + excerpt(named.name) +
                                         R"( needs its destinations, as in prefixes = ["10.2.0.0/16"])");
    }
    for (const NamedProfile& other : settings.profiles) {
      const auto both = std::ranges::find_first_of(named.prefixes, other.prefixes, same_network);
      if (both == named.prefixes.end()) continue;
      throw fault_at(from["prefixes"], both->to_string() + " is already in profile " + excerpt(other.name));
    }
    settings.profiles.push_back(std::move(named));
  }

  File file = read_file();
  Settings settings;
  std::map<std::string, Origins> origins;  // By profile.
};

Explanation explanation_of(const Settings& settings, std::map<std::string, Origins> origins) {
  Explanation explanation;
  const auto add = [&](const std::string& profile, const auto& key, const auto& target) {
    const std::string& origin = origins[profile][key.name];
    explanation.lines.push_back({profile, key.name, key.get(target), origin.empty() ? "default" : origin});
  };
  for (const auto& key : process_keys()) add("", key, settings);
  for (const auto& key : profile_keys()) add("", key, settings.profile);
  for (const NamedProfile& named : settings.profiles) {
    add(named.name, prefixes_key(), named);
    for (const auto& key : profile_keys()) add(named.name, key, named.profile);
  }
  return explanation;
}

}  // namespace

bool Settings::uses_mrc() const {
  return profile.transport == core::Protocol::mrc || std::ranges::any_of(profiles, [](const auto& named) {
           return named.profile.transport == core::Protocol::mrc;
         });
}

const core::Profile& Settings::profile_for(const wire::Address& destination) const {
  const core::Profile* best = &profile;
  int longest = -1;
  for (const NamedProfile& named : profiles) {
    for (const wire::Prefix& prefix : named.prefixes) {
      const bool holds = prefix.network.is_v4() == destination.is_v4() && prefix.contains(destination);
      if (!holds || static_cast<int>(prefix.bits) <= longest) continue;
      best = &named.profile;
      longest = prefix.bits;
    }
  }
  return *best;
}

std::vector<std::pair<std::string, std::string>> Explanation::given_in(const std::string& profile) const {
  std::vector<std::pair<std::string, std::string>> given;
  for (const Line& line : lines) {
    if (line.profile != profile || line.origin == "default") continue;
    if (std::ranges::count(profile_keys(), line.key, &Key<core::Profile>::name) == 0) continue;
    given.emplace_back(line.key, as_variable(line.value));
  }
  return given;
}

Settings load() { return Loader().settings; }

Explanation explain() {
  const Loader loader;
  Explanation explanation = explanation_of(loader.settings, loader.origins);
  explanation.file = loader.file.path;
  return explanation;
}

Explanation explain_defaults() { return explanation_of({}, {}); }

void set(core::Profile& profile, std::string_view key, std::string_view value) {
  const Assignment given{std::string(key), {std::string(value)}};
  core::Profile changed = profile;
  Origins origins;
  if (!assign(profile_keys(), changed, given, origins)) throw unknown_key(given);
  check(changed, {});
  profile = changed;
}

}  // namespace metaroce::settings
