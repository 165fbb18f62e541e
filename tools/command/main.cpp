#include <fmt/core.h>

#include <cstdio>
#include <exception>
#include <string_view>

#include "tools/command/subcommands.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::command {
namespace {

struct Subcommand {
  const char* name;
  int (*function)(Arguments&);
  const char* summary;
};

constexpr Subcommand subcommands[] = {
    {"run", run, "Run a program with the MetaRoCE devices"},
    {"env", env, "Print the environment of `run`, for a shell or a job launcher"},
    {"config", config, "Print the settings in force, and where each came from"},
    {"stat", stat, "Show what your MetaRoCE programs are doing"},
    {"ping", ping, "Send the protocol's echo to a host, over each plane"},
    {"doctor", doctor, "Check this host, and the way to others, and say how to mend each fault"},
    {"keygen", keygen, "Make a key file, with which a cluster encrypts its traffic"},
    {"serve", serve, "Let several users share this host; root runs it"},
    {"lab", python, "Raise a test fabric of network namespaces on this machine"},
    {"bench", python, "Measure MetaRoCE beside its peers"},
    {"check", python, "Test an implementation against the specification"},
    {"check-backend", check_backend, "Test a back end against the shim's rules"},
    {"soak", python, "Run mixed traffic through faults in the lab, and check every byte"},
};

void print_usage(std::FILE* stream) {
  fmt::print(stream, "Usage: metaroce SUBCOMMAND [--help] ...\n       metaroce --version\n\n");
  for (const Subcommand& each : subcommands) fmt::print(stream, "  {:15}{}\n", each.name, each.summary);
}

int dispatch(int count, char** words) {
  if (count < 2) {
    print_usage(stderr);
    return usage_status;
  }
  const std::string_view name = words[1];
  for (const Subcommand& each : subcommands) {
    if (name != each.name) continue;
    Arguments arguments(each.name, each.summary, {words + 2, words + count});
    return each.function(arguments);
  }
  if (name == "--help" || name == "-h") {
    print_usage(stdout);
  } else if (name == "--version") {
    fmt::print("metaroce {}\n", METAROCE_VERSION);
  } else {
    fmt::print(stderr, "metaroce: unknown subcommand '{}'; see `metaroce --help`\n", name);
    return usage_status;
  }
  return 0;
}

int fail(const char* reason, int status) {
  std::fprintf(stderr, "metaroce: %s\n", reason);
  return status;
}

}  // namespace
}  // namespace metaroce::command

int main(int count, char** words) {
  using namespace metaroce::command;
  try {
    const int status = dispatch(count, words);
    return std::fflush(stdout) == 0 ? status : fail("cannot write the output", 1);
  } catch (const Exit& exit) {
    return exit.status;
  } catch (const metaroce::settings::Error& error) {
    return fail(error.what(), usage_status);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
}
