// `metaroce check-backend`: runs each check in a process of its own, on the first MetaRoCE device.
#include <arpa/inet.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>

#include "tools/check-backend/check.hpp"

namespace metaroce::test {

Subject::Subject(const std::string& interface) : Device(interface), interface(interface) {
  ibv_gid gid{};
  std::array<char, INET6_ADDRSTRLEN> text{};
  EXPECT(ibv_query_gid(context, 1, 0, &gid) == 0);
  address = inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

Shape Subject::shape(ibv_qp_type type) const {
  const uint32_t segments = std::min(limits.max_sge, 4);
  return {.type = type,
          .cap = {256, 256, segments, segments, std::min(extras.max_inline_data, 64U)},
          .address = address.c_str(),
          .mtu = std::min(port().active_mtu, IBV_MTU_1024)};
}

namespace {

enum Outcome { passed, failed, not_offered };

constexpr unsigned time_limit = 5 * patience.count();

// Empty if there is none.
std::string first_device() {
  int count = 0;
  std::string name;
  ibv_device** const list = ibv_get_device_list(&count);
  for (int i = 0; i < count && name.empty(); ++i) {
    if (metarocedv_is_supported(list[i])) name = list[i]->name;
  }
  if (list != nullptr) ibv_free_device_list(list);
  return name;
}

Outcome report(Outcome outcome, const Check& check, const std::string& reason = "") {
  constexpr std::array words{"pass", "FAIL", "skip"};
  std::printf("%s  %s%s%s\n", words.at(outcome), check.name.c_str(), reason.empty() ? "" : ": ",
              reason.c_str());
  std::fflush(stdout);
  return outcome;
}

Outcome run(const Check& check, const std::string& interface) {
  try {
    check.run(Subject(interface));
    return report(passed, check);
  } catch (const NotOffered&) {
    return report(not_offered, check, "not offered");
  } catch (const std::exception& error) {
    return report(failed, check, error.what());
  }
}

// A back end that crashes or hangs fails only this check.
Outcome run_apart(const Check& check, const std::string& interface) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(time_limit);
    _exit(run(check, interface));
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) return report(failed, check, std::strerror(errno));
  if (WIFSIGNALED(status)) {
    return report(failed, check, WTERMSIG(status) == SIGALRM ? "it hangs" : strsignal(WTERMSIG(status)));
  }
  const int code = WEXITSTATUS(status);
  return code <= not_offered ? Outcome(code) : report(failed, check, "exit status " + std::to_string(code));
}

int run_all(const std::string& only) {
  std::vector<Check> checks = required_checks();
  std::ranges::move(optional_checks(), std::back_inserter(checks));
  std::erase_if(checks, [&](const Check& each) { return each.name.find(only) == std::string::npos; });
  const std::string device = first_device();
  if (device.empty()) throw std::runtime_error("no back end takes an interface; see the setting `backends`");
  if (checks.empty()) throw std::runtime_error("no check's name holds '" + only + "'");

  std::string backend, interface;
  std::ifstream("/sys/class/infiniband/" + device + "/ports/1/gid_attrs/ndevs/0") >> interface;
  std::getline(std::ifstream("/sys/class/infiniband/" + device + "/backend"), backend);
  std::printf("%s, on the back end %s\n", device.c_str(), backend.c_str());
  std::fflush(stdout);
  std::array<int, 3> counts{};
  for (const Check& check : checks) ++counts.at(run_apart(check, interface));
  std::printf("%d passed, %d failed, %d not offered\n", counts[passed], counts[failed], counts[not_offered]);
  return counts[failed] == 0 ? 0 : 1;
}

}  // namespace
}  // namespace metaroce::test

int main(int count, char** words) {
  try {
    return metaroce::test::run_all(count > 1 ? words[1] : "");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "metaroce: %s\n", error.what());
    return 2;
  }
}
