// Any file, variable or QP option gives settings, or an error of one line.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "tests/fuzz/input.hpp"
#include "transport/settings/settings.hpp"
#include "transport/settings/spelling.hpp"

namespace metaroce::fuzz {
namespace {

void attempt(const auto& read) {
  try {
    read();
  } catch (const settings::Error& error) {
    const std::string_view message = error.what();
    expect(!message.empty() && message.size() < 1000 && message.find('\n') == std::string_view::npos,
           "an error is not one line");
  }
}

void load(const std::string& text) {
  static const int file = memfd_create("settings", MFD_CLOEXEC);
  expect(ftruncate(file, 0) == 0 && pwrite(file, text.data(), text.size(), 0) == std::ssize(text), "no file");
  setenv("METAROCE_CONFIG", ("/proc/self/fd/" + std::to_string(file)).c_str(), 1);
  attempt(settings::load);
}

// A byte with its top bit set stands for a key, or for a piece of TOML.
std::string spell(Input& input, const std::vector<std::string>& words) {
  std::string text;
  while (!input.empty()) {
    const uint8_t byte = input.byte();
    text += byte >= 128 ? words[(byte - 128) % words.size()] : std::string(1, static_cast<char>(byte));
  }
  return text;
}

}  // namespace

void run(Input input) {
  static const auto keys = settings::explain_defaults().lines;
  static const auto words = [] {
    std::vector<std::string> all{"\n[profile.a]\n", "\n[profile.b]\n", "\nprefixes = ", "[\"10.0.0.0/8\"]",
                                 "fd00::/64",       "\"200us\"",       "true",          "1e9",
                                 "4294967295",      "1979-05-27",      "\"\"\"",        "\\u"};
    for (const auto& line : keys) all.push_back("\n" + line.key + " = ");
    return all;
  }();

  const size_t way = input.below(4);
  if (way == 0) return load(spell(input, words));
  const std::string& key = keys[input.below(keys.size())].key;
  const auto bytes = input.bytes();
  const std::string text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (way == 1) return load(text);
  if (core::Profile profile; way == 2) return attempt([&] { settings::set(profile, key, text); });
  // The C library never frees what `setenv` has been given.
  std::string variable = settings::variable_for(key) + "=" + text;
  putenv(variable.data());
  load("");
  unsetenv(settings::variable_for(key).c_str());
}

}  // namespace metaroce::fuzz
