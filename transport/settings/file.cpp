#include "transport/settings/file.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "transport/settings/spelling.hpp"

// Some malformed files trip assertions in toml++ on their way to a proper error.
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#define TOML_ENABLE_FORMATTERS 0
#define TOML_MAX_NESTED_VALUES 8
#include <toml++/toml.h>

namespace metaroce::settings {
namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

std::string find_file() {
  if (std::string chosen = variable("METAROCE_CONFIG"); !chosen.empty()) return chosen;
  std::string folder = variable("XDG_CONFIG_HOME");
  if (folder.empty()) folder = variable("HOME") + "/.config";
  for (const std::string& path :
       {folder + "/metaroce/config.toml", std::string("/etc/metaroce/config.toml")}) {
    if (access(path.c_str(), F_OK) == 0) return path;
  }
  return "";
}

std::string contents_of(const std::string& path) {
  const auto unreadable = [&] {
    return Error(path + ": cannot read the settings: " + std::generic_category().message(errno));
  };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rce"), std::fclose);
  if (!file) throw unreadable();
  constexpr size_t limit = 1 << 20;
  std::string text(limit, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (std::ferror(file.get())) throw unreadable();
  if (text.size() == limit) throw Error(path + ": a settings file must be smaller than 1 MiB");
  // toml++ nests a table for each dot of a key, and recurses through them without a bound.
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find_first_of("\n=,", start), text.size());
    if (std::count(&text[start], &text[end], '.') > 256) throw Error(path + ": a key has too many dots");
  }
  if (text.find('\0') != std::string::npos) throw Error(path + ": this is not UTF-8 text; save it as UTF-8");
  return text;
}

std::string origin_of(const std::string& path, const toml::source_region& source) {
  return path + ":" + std::to_string(source.begin.line);
}

Written written_form(const toml::node& node) {
  using Form = Written::Form;
  if (const auto* text = node.as_string()) return {text->get()};
  if (const auto* flag = node.as_boolean()) return {flag->get() ? "true" : "false", Form::scalar};
  if (const auto* count = node.as_integer()) return {std::to_string(count->get()), Form::scalar};
  if (const auto* number = node.as_floating_point()) {
    std::array<char, 32> text{};
    return {{text.data(), std::to_chars(text.begin(), text.end(), number->get()).ptr}, Form::scalar};
  }
  const auto* array = node.as_array();
  if (array == nullptr) return {node.is_table() ? "a table" : "a date or a time of day", Form::scalar};
  Written list{"", Form::list};
  for (const toml::node& item : *array) {
    if (!item.is_string()) return {"a list that is not all strings", Form::scalar};
    list.text += (list.text.empty() ? "" : ", ") + item.as_string()->get();
  }
  return list;
}

// A table is sorted by key, but the first fault to name is the first in the file.
std::vector<std::pair<std::string, const toml::node*>> in_order(const toml::table& table) {
  std::vector<std::pair<std::string, const toml::node*>> entries;
  for (const auto& [key, node] : table) entries.emplace_back(key.str(), &node);
  std::ranges::sort(entries, {}, [](const auto& entry) { return entry.second->source().begin.line; });
  return entries;
}

std::vector<Section> profiles_in(const std::string& path, const toml::node& node) {
  const auto as_table = [&](const toml::node& each) -> const toml::table& {
    if (each.is_table()) return *each.as_table();
    throw Error(origin_of(path, each.source()) + ": a profile must be a table that begins [profile.NAME]");
  };
  std::vector<Section> profiles;
  for (const auto& [name, profile] : in_order(as_table(node))) {
    Section& section = profiles.emplace_back(Section{name, origin_of(path, profile->source())});
    if (name.empty()) throw Error(section.origin + ": a profile must have a name");
    for (const auto& [key, value] : in_order(as_table(*profile))) {
      section.assignments.push_back({key, written_form(*value), origin_of(path, value->source())});
    }
  }
  return profiles;
}

// The commonest slip is a time or a word without its quotes.
std::string advice(const std::string& text, size_t line_number) {
  size_t start = 0;
  for (size_t line = 1; line < line_number; ++line) start = text.find('\n', start) + 1;
  const std::string line = text.substr(start, text.find('\n', start) - start);
  const bool bare = line.find('=') != std::string::npos && line.find_first_of("\"'") == std::string::npos;
  return bare ? R"( (times, words and addresses go in quotes, as in rto_min = "200us"))" : "";
}

}  // namespace

File read_file() {
  File file{find_file()};
  if (file.path.empty()) return file;
  const std::string text = contents_of(file.path);
  toml::table root;
  try {
    root = toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw Error(origin_of(file.path, error.source()) + ": this is not TOML: " +
                excerpt(std::string(error.description()), 200) + advice(text, error.source().begin.line));
  }
  for (const auto& [key, node] : in_order(root)) {
    if (key == "profile") {
      file.profiles = profiles_in(file.path, *node);
    } else {
      file.top.assignments.push_back({key, written_form(*node), origin_of(file.path, node->source())});
    }
  }
  return file;
}

}  // namespace metaroce::settings
