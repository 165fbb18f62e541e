#include "transport/settings/settings.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "tests/support/catch.hpp"
#include "transport/settings/keys.hpp"

namespace metaroce::settings {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

// While it lives, the environment is these variables alone, and the user's file holds this text.
class Given {
 public:
  explicit Given(const std::string& text, const std::map<std::string, std::string>& variables = {}) {
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << text;
    texts_.push_back("HOME=" + home.string());
    for (const auto& [name, value] : variables) texts_.push_back(std::string(name).append("=").append(value));
    for (std::string& each : texts_) pointers_.push_back(each.data());
    pointers_.push_back(nullptr);
    environ = pointers_.data();
  }
  ~Given() {
    environ = before_;
    fs::remove_all(home);
  }

  const fs::path home = fs::temp_directory_path() / ("metaroce settings " + std::to_string(getpid()));
  const fs::path path = home / ".config/metaroce/config.toml";

 private:
  char** before_ = environ;
  std::vector<std::string> texts_;
  std::vector<char*> pointers_;
};

// The error, with FILE for the file's path.
std::string fault(const std::string& text, const std::map<std::string, std::string>& variables = {}) {
  const Given given(text, variables);
  try {
    load();
  } catch (const Error& error) {
    std::string line = error.what();
    for (size_t at = 0; (at = line.find(given.path.string())) != std::string::npos;) {
      line.replace(at, given.path.string().size(), "FILE");
    }
    return line;
  }
  return "";
}

const core::Profile& profile_for(const Settings& settings, const char* destination) {
  return settings.profile_for(wire::Address::parse(destination).value());
}

constexpr const char* example = R"(# Two planes.
planes = ["10.1.0.0/16", "10.2.0.0/16"]
drained = ["10.2.0.7"]
inject_loss = 0.01
rto_min = "1.5ms"
beta = 1
sack_mode = "delayed"
tail_probe = false

[profile.far]
prefixes = ["10.8.0.0/16", "::/0"]
rto_min = "5ms"
tx_flows = 64

[profile.farther]
prefixes = ["10.8.1.0/24"]
epsilon = 10
)";

void check_example(const Settings& settings) {
  CHECK(settings.planes.at(1).to_string() == "10.2.0.0/16");
  CHECK(settings.drained.at(0).to_string() == "10.2.0.7/32");
  CHECK(settings.inject.loss == 0.01);
  CHECK(settings.profile.sack_mode == core::SackMode::delayed);
  CHECK(!settings.profile.tail_probe);
  CHECK(profile_for(settings, "10.9.0.1").rto_min == 1500us);
  CHECK(profile_for(settings, "10.8.0.1").rto_min == 5ms);
  CHECK(profile_for(settings, "fd00::1").rto_min == 5ms);
  CHECK(profile_for(settings, "10.8.1.1").epsilon == 10);
  CHECK(profile_for(settings, "10.8.1.1").beta == 1);
  CHECK(profile_for(settings, "10.8.1.1").rto_min == 1500us);
}

TEST_CASE("A destination gets the profile with the longest prefix, on top of the top level") {
  const Given given(example);
  check_example(load());
}

TEST_CASE("A file with a BOM and CRLF reads like a clean one") {
  std::string text = "\xef\xbb\xbf";
  for (const char c : std::string(example)) text += c == '\n' ? "\r\n" : std::string(1, c);
  CHECK(fault(text + "bta = 1") == "FILE:18: there is no setting bta; did you mean beta?");
  const Given given(text);
  check_example(load());
}

TEST_CASE("A variable overrides the file, in profiles too, and each value knows its origin") {
  const Given given(example, {{"METAROCE_RTO_MIN", "20 us"},
                              {"METAROCE_DEVICES", "eth0, eth1"},
                              {"METAROCE_PLANES", ""},
                              {"METAROCE_BETA", ""},
                              {"METAROCE_COMMAND", "not a setting"}});
  const Settings settings = load();
  CHECK(settings.profile.rto_min == 20us);
  CHECK(profile_for(settings, "10.8.0.1").rto_min == 20us);
  CHECK(settings.devices == std::vector<std::string>{"eth0", "eth1"});
  CHECK(settings.planes.empty());

  std::map<std::string, std::string> origins;
  for (const auto& line : explain().lines) origins[line.profile + "." + line.key] = line.origin;
  CHECK(origins["far.rto_min"] == "METAROCE_RTO_MIN");
  CHECK(origins["far.tx_flows"] == given.path.string() + ":13");
  CHECK(origins["far.beta"] == given.path.string() + ":6");
  CHECK(origins[".tx_flows"] == "default");
}

TEST_CASE("A choice may be in any letter case, and a share may be a percentage") {
  const Given given("link = \"ESUN\"\nbeta = \"25%\"\n",
                    {{"METAROCE_INJECT_LOSS", "1 %"}, {"METAROCE_SACK_MODE", "Off"}});
  const Settings settings = load();
  CHECK(settings.link == "esun");
  CHECK(settings.profile.beta == 0.25);
  CHECK(settings.inject.loss == 0.01);
  CHECK(settings.profile.sack_mode == core::SackMode::off);
}

TEST_CASE("METAROCE_CONFIG names the file, which must then be there") {
  CHECK(fault("nonsense", {{"METAROCE_CONFIG", "/dev/null"}}).empty());
  CHECK(fault("", {{"METAROCE_CONFIG", "/no/such"}}) ==
        "/no/such: cannot read the settings: No such file or directory");
  CHECK(fault("", {{"METAROCE_CONFIG", "/"}}) == "/: cannot read the settings: Is a directory");
  CHECK(fault("", {{"METAROCE_CONFIG", "/dev/zero"}}).find("smaller") != std::string::npos);
}

TEST_CASE("A fault names its place and what is allowed") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"\nbeta = 2", "FILE:2: beta cannot be 2; it must be a number from 0.125 to 1"},
      {"beta = nan", "FILE:1: beta cannot be nan"},
      {"beta = '0,5'", "FILE:1: beta cannot be \"0,5\""},
      {"beta = ['1']", "FILE:1: beta cannot be [1]"},
      {"tx_flows = 4097", "it must be a whole number from 1 to 4096"},
      {"tx_flows = 1.5", "cannot be 1.5"},
      {"inject_seed = -1", "cannot be -1"},
      {"rto_min = 200", "it must be a time from 10us to 10s, with its unit"},
      {"rto_min = 200us", "go in quotes"},
      {"sack_mode = 'later'", R"(it must be "immediate", "delayed" or "off")"},
      {"link = 'pigeon'", R"(it must be "udp")"},
      {"least_mtu = 1500", "a power of two from 256 to 8192"},
      {"backends = []", "it must be a list of back ends"},
      {"backends = ['verbs:']", "it must be a list of back ends"},
      {"backends = ['a:b:c']", "it must be a list of back ends"},
      {"backends = ['software:verbs']", "it must be a list of back ends"},
      {"log = true", "it must be a file's name"},
      {"planes = ['10.0.0.1']", "prefixes such as"},
      {"planes = ['10.0.0.0/8', '10.0.0.1/8']", "different prefixes"},
      {"rto_mni = '1ms'", "FILE:1: there is no setting rto_mni; did you mean rto_min?"},
      {"[congestion]\nbeta = 1", "FILE:1: there is no setting congestion; `metaroce config --defaults`"},
      {"beta = 1\nbeta = 1", "FILE:2: this is not TOML"},
      {"bêta = 1", "FILE:1: this is not TOML"},
      {"fwnd_max = 256\nmax_ack_age = 128", "FILE:2 and FILE:1: max_ack_age (128) times fwnd_max (256) must"},
      {"rto_min = '9s'", "FILE:1: rto_min (9s) must not exceed rto_max"},
      {"[profile]\nbeta = 1", "FILE:2: a profile must be a table"},
      {"[profile.a]\nbeta = 1", "FILE:1: profile a needs its destinations"},
      {"[profile.a]\nthreads = 1", "FILE:2: threads holds for the whole process"},
      {"prefixes = []", "FILE:1: prefixes belongs in a [profile.NAME] table"},
      {"[profile.a]\nprefixes = '::1'\n[profile.b]\nprefixes = '::1'",
       "FILE:4: ::1/128 is already in profile a"},
      {std::string("\xff\xfe"
                   "a\0",
                   4),
       "save it as UTF-8"},
  };
  for (const auto& [text, words] : cases) {
    const std::string line = fault(text);
    INFO(text << " gave " << line);
    CHECK(line.find(words) != std::string::npos);
  }
  CHECK(fault("", {{"METAROCE_FWND_MAX", "257"}}) ==
        R"(METAROCE_FWND_MAX: fwnd_max cannot be "257"; it must be a whole number from 1 to 256)");
  CHECK(fault("", {{"METAROCE_PLANE", "10.0.0.0/8"}}) ==
        "METAROCE_PLANE: there is no such setting; did you mean METAROCE_PLANES?");
}

TEST_CASE("There are at most 16 planes") {
  std::string planes;
  for (int i = 0; i < 16; ++i) planes += "10." + std::to_string(i) + ".0.0/16,";
  CHECK(fault("", {{"METAROCE_PLANES", planes}}).empty());
  CHECK(!fault("", {{"METAROCE_PLANES", planes + "10.16.0.0/16"}}).empty());
}

TEST_CASE("A damaged file gives settings or one line") {
  std::minstd_rand random;
  for (int round = 0; round < 300; ++round) {
    std::string text = example;
    for (int i = 0; i < 2; ++i) text[random() % text.size()] = "[]{}=.,\"'\\\n\r#_-\xc3"[random() % 16];
    CHECK(fault(text).find('\n') == std::string::npos);
  }
  std::string deep;
  for (int i = 0; i < 200'000; ++i) deep += "a.";
  CHECK(!fault(deep + "a = 1").empty());
}

TEST_CASE("One key of a profile can be set, or else nothing changes") {
  core::Profile profile;
  set(profile, "fwnd_max", "256");
  CHECK(profile.fwnd_max == 256);
  CHECK_THROWS_AS(set(profile, "max_ack_age", "128"), Error);
  CHECK_THROWS_AS(set(profile, "threads", "1"), Error);
  CHECK(profile.max_ack_age == core::Profile().max_ack_age);
}

struct AsWritten {
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const std::vector<std::string>& list) const { return list.empty() ? "" : list[0]; }
  std::string operator()(auto value) const {
    std::ostringstream text;
    text << std::boolalpha << value;
    return text.str();
  }
};

TEST_CASE("Every default is allowed, and the manual gives it with its range") {
  std::ostringstream page;
  page << std::ifstream(SETTINGS_PAGE).rdbuf();
  const auto check = [&](const auto& key, auto target) {
    const std::string value = std::visit(AsWritten(), key.get(target));
    const std::string row =
        "| `" + key.name + "` | " + (value.empty() ? "none" : "`" + value + "`") + " | " + key.allowed + " |";
    INFO("docs/settings.md needs a row that begins " << row);
    CHECK(key.set(target, {value}));
    CHECK((page.str().find(row) != std::string::npos));
  };
  for (const auto& key : process_keys()) check(key, Settings());
  for (const auto& key : profile_keys()) check(key, core::Profile());
}

}  // namespace
}  // namespace metaroce::settings
