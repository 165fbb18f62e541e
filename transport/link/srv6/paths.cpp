#include "transport/link/srv6/paths.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>

#include "transport/os/system.hpp"

namespace metaroce::link {

Srv6Paths::Srv6Paths(const std::string& file) {
  std::error_code ignored;
  std::ifstream text;
  if (std::filesystem::is_regular_file(file, ignored)) text.open(file);
  if (!text.is_open())
    throw os::Error(ENOENT, "cannot read mrc_paths, " + file + "; name a file that you may read");
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  size_t number = 1;
  for (std::string line; std::getline(text, line); ++number) {
    if (number == 1 && line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
    std::istringstream stream(line.substr(0, line.find('#')));
    const std::vector<std::string> words(std::istream_iterator<std::string>{stream}, {});
    if (const char* const fault = words.empty() ? nullptr : add(words))
      throw os::Error(EINVAL, file + ':' + std::to_string(number) + ": " + fault);
  }
  if (destinations_.empty())
    throw os::Error(EINVAL, file + " has no paths; give it some, or unset mrc_paths");
  std::ranges::sort(destinations_, std::greater(), [](const Destination& each) { return each.prefix.bits; });
}

const char* Srv6Paths::add(const std::vector<std::string>& words) {
  if (words.size() != 2 && words.size() != 3)
    return "a path is a destination and one or two containers, as in: fd00:0:1::1 fc00:0:101:201:f001::";
  auto prefix = wire::Prefix::parse(words[0].find('/') == std::string::npos ? words[0] + "/128" : words[0]);
  if (!prefix || prefix->network.is_v4()) return "the destination must be an IPv6 address or prefix";
  prefix->network = prefix->with_host_of({});
  std::vector<wire::Address> containers;
  for (const std::string& word : std::span(words).subspan(1)) {
    const auto container = wire::Address::parse(word);
    if (!container || container->is_v4()) return "a container must be an IPv6 address";
    containers.push_back(*container);
  }
  const auto known = std::ranges::find(destinations_, *prefix, &Destination::prefix);
  Destination& destination =
      known != destinations_.end() ? *known : destinations_.emplace_back(Destination{*prefix});
  destination.paths.push_back(
      {containers[0], containers.size() == 2 ? std::optional(containers[1]) : std::nullopt});
  return nullptr;
}

std::span<const Srv6Paths::Path> Srv6Paths::to(const wire::Address& destination) const {
  if (destination.is_v4()) return {};
  const auto found = std::ranges::find_if(
      destinations_, [&](const Destination& each) { return each.prefix.contains(destination); });
  return found != destinations_.end() ? std::span(found->paths) : std::span<const Path>();
}

}  // namespace metaroce::link
