#include "transport/settings/spelling.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "transport/settings/keys.hpp"

namespace metaroce::settings {
namespace {

// Not the C library's, whose answer depends on the program's locale.
std::string shifted(std::string text, char from, char to) {
  for (char& c : text) c = c >= from && c < from + 26 ? c - from + to : c;
  return text;
}
std::string lower_case(const std::string& text) { return shifted(text, 'A', 'a'); }

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> before(b.size() + 1), last(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    before = std::exchange(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1])});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], before[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string variable_for(const std::string& key) {
  return std::string(variable_prefix) + shifted(key, 'a', 'A');
}

std::string nearest_key(const std::string& name) {
  std::string nearest;
  size_t least = name.size() < 8 ? 2 : 3;
  const auto consider = [&](const auto& key) {
    if (name.size() >= key.name.size() + least || key.name.size() >= name.size() + least) return;
    const size_t distance = edit_distance(lower_case(name), key.name);
    if (distance < least) nearest = key.name;
    least = std::min(least, distance);
  };
  std::ranges::for_each(process_keys(), consider);
  std::ranges::for_each(profile_keys(), consider);
  consider(prefixes_key());
  return nearest;
}

std::string excerpt(std::string text, size_t limit) {
  if (text.size() > limit) text = text.substr(0, limit) + "...";
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, '?');
  return text;
}

}  // namespace metaroce::settings
