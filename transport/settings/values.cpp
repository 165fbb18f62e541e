#include "transport/settings/values.hpp"

#include <net/if.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>

namespace metaroce::settings {
namespace {

struct Unit {
  std::string_view name;
  int64_t nanoseconds;
};
// "s" comes last because every other name ends in it.
constexpr std::array<Unit, 6> units{
    {{"ns", 1}, {"\u00b5s", 1000}, {"\u03bcs", 1000}, {"us", 1000}, {"ms", 1000'000}, {"s", 1000'000'000}}};

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

// Unlike strtod, this is deaf to the program's locale.
std::optional<double> number_in(std::string_view text) {
  text = trimmed(text);
  double value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || stop != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string text_of(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed).ptr};
}

std::string text_of(core::Duration time) {
  if (time.count() == 0) return "0";
  const auto unit = std::find_if(units.rbegin(), units.rend(),
                                 [&](Unit each) { return time.count() % each.nanoseconds == 0; });
  return std::to_string(time.count() / unit->nanoseconds) + std::string(unit->name);
}

std::vector<std::string> items_of(std::string_view text, std::string_view separators = ", \t\r\n") {
  std::vector<std::string> items;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (end != 0) items.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return items;
}

std::string lower_case(std::string_view text) {
  std::string word(trimmed(text));
  for (char& c : word) c = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
  return word;
}

}  // namespace

std::optional<bool> Flag::read(const Written& written) const {
  if (written.form == Written::Form::list) return std::nullopt;
  const std::string word = lower_case(written.text);
  if (word == "true" || word == "1" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "0" || word == "no" || word == "off") return false;
  return std::nullopt;
}

std::optional<uint32_t> Count::read(const Written& written) const {
  const auto value = Number{static_cast<double>(least), static_cast<double>(most)}.read(written);
  if (!value || *value != std::floor(*value)) return std::nullopt;
  return static_cast<uint32_t>(*value);
}

std::string Count::allowed() const {
  return "a whole number from " + text_of(least) + " to " + text_of(most);
}

std::optional<uint32_t> PowerOfTwo::read(const Written& written) const {
  const auto value = Count::read(written);
  return value && std::has_single_bit(*value) ? value : std::nullopt;
}

std::string PowerOfTwo::allowed() const {
  return "a power of two from " + std::to_string(least) + " to " + std::to_string(most);
}

std::optional<double> Number::read(const Written& written) const {
  const std::string_view text = trimmed(written.text);
  const bool is_percentage = most <= 1 && text.ends_with('%');
  auto value = number_in(text.substr(0, text.size() - (is_percentage ? 1 : 0)));
  if (value && is_percentage) *value /= 100;
  if (written.form == Written::Form::list || !value || *value < least || *value > most) return std::nullopt;
  return value;
}

std::string Number::allowed() const { return "a number from " + text_of(least) + " to " + text_of(most); }

std::optional<core::Duration> Time::read(const Written& written) const {
  std::string_view text = trimmed(written.text);
  const auto unit = std::ranges::find_if(units, [&](Unit each) { return text.ends_with(each.name); });
  if (unit != units.end()) text.remove_suffix(unit->name.size());
  const auto count = number_in(text);
  if (written.form == Written::Form::list || !count || (unit == units.end() && *count != 0))
    return std::nullopt;
  const double nanoseconds = unit == units.end() ? 0 : *count * unit->nanoseconds;
  if (nanoseconds < least.count() || nanoseconds > most.count()) return std::nullopt;
  return core::Duration(std::llround(nanoseconds));
}

Value Time::show(core::Duration value) const { return text_of(value); }

std::string Time::allowed() const { return "a time from " + text_of(least) + " to " + text_of(most); }

std::optional<std::string> Word::read(const Written& written) const {
  if (written.form != Written::Form::text) return std::nullopt;
  std::string word = lower_case(written.text);
  if (std::ranges::count(words, word) != 0) return word;
  return or_path && word.find('/') != std::string::npos ? FileName().read(written) : std::nullopt;
}

std::string Word::allowed() const {
  std::vector<std::string> options;
  options.reserve(words.size() + 1);
  for (const std::string& word : words) options.push_back('"' + word + '"');
  if (or_path) options.emplace_back("a path with a slash in it");
  std::string text = options[0];
  for (size_t i = 1; i < options.size(); ++i) text += (i + 1 == options.size() ? " or " : ", ") + options[i];
  return text;
}

std::optional<std::string> FileName::read(const Written& written) const {
  if (written.form != Written::Form::text || written.text.find('\0') != std::string::npos)
    return std::nullopt;
  return std::string(trimmed(written.text));
}

std::optional<std::vector<std::string>> InterfaceNames::read(const Written& written) const {
  auto names = items_of(written.text);
  const auto impossible = [](const std::string& name) {
    return name.size() >= IF_NAMESIZE || name.find('/') != std::string::npos;
  };
  if (written.form == Written::Form::scalar || std::ranges::any_of(names, impossible)) return std::nullopt;
  return names;
}

// Only commas separate them, since a path may have spaces.
std::optional<std::vector<BackendChoice>> BackendChoices::read(const Written& written) const {
  std::vector<BackendChoice> choices;
  for (const std::string& item : items_of(written.text, ",")) {
    const size_t colon = item.find(':');
    const BackendChoice& choice = choices.emplace_back(BackendChoice{
        std::string(trimmed(item.substr(0, colon))),
        std::string(colon == std::string::npos ? "" : trimmed(std::string_view(item).substr(colon + 1)))});
    if (choice.top.empty() || std::ranges::count(item, ':') != !choice.beneath.empty()) return std::nullopt;
    // The software NIC has nothing beneath it but its link.
    if (choice.top == "software" && !choice.beneath.empty()) return std::nullopt;
    if (item.find_first_of(std::string_view("\n\0", 2)) != std::string::npos) return std::nullopt;
  }
  if (written.form == Written::Form::scalar || choices.empty()) return std::nullopt;
  return choices;
}

Value BackendChoices::show(const std::vector<BackendChoice>& value) const {
  std::vector<std::string> texts(value.size());
  std::ranges::transform(value, texts.begin(), [](const BackendChoice& each) {
    return each.beneath.empty() ? each.top : each.top + ':' + each.beneath;
  });
  return texts;
}

std::optional<std::vector<wire::Prefix>> Prefixes::read(const Written& written) const {
  std::vector<wire::Prefix> prefixes;
  for (const std::string& item : items_of(written.text)) {
    const auto address = wire::Address::parse(item);
    const auto prefix = address ? wire::Prefix{*address, 128} : wire::Prefix::parse(item);
    if (!prefix || (most_planes != 0 && (prefix->bits == 128 || prefixes.size() == most_planes))) {
      return std::nullopt;
    }
    if (std::ranges::any_of(prefixes, [&](auto& other) { return same_network(other, *prefix); })) {
      return std::nullopt;
    }
    prefixes.push_back(*prefix);
  }
  return prefixes;
}

Value Prefixes::show(const std::vector<wire::Prefix>& value) const {
  std::vector<std::string> texts(value.size());
  std::ranges::transform(value, texts.begin(), &wire::Prefix::to_string);
  return texts;
}

std::string Prefixes::allowed() const {
  if (most_planes == 0) return "a list of different addresses or prefixes";
  return "a list of up to " + std::to_string(most_planes) + " different prefixes such as 10.1.0.0/16";
}

std::string as_variable(const Value& value) {
  if (const auto* const flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* const count = std::get_if<uint32_t>(&value)) return std::to_string(*count);
  if (const auto* const number = std::get_if<double>(&value)) return text_of(*number);
  return std::get<std::string>(value);
}

bool same_network(const wire::Prefix& a, const wire::Prefix& b) {
  return a.bits == b.bits && a.contains(b.network);
}

}  // namespace metaroce::settings
