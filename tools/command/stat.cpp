#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "tools/command/json.hpp"
#include "tools/command/subcommands.hpp"

namespace metaroce::command {
namespace {

// `screen_rows` is 0 where there is no screen to fit.
std::string frame(const Figures& figures, bool flows, size_t screen_rows) {
  const std::string findings = to_lines(examine(figures));
  if (figures.processes.empty() && findings.empty()) return "No MetaRoCE program of yours is running here.\n";
  const auto fits = [&](const std::string& text) {
    return screen_rows == 0 || std::ranges::count(text, '\n') < static_cast<ptrdiff_t>(screen_rows);
  };
  for (size_t most_rows = screen_rows;; most_rows = most_rows * 3 / 4) {
    std::string text = to_tables(figures, flows, most_rows) + (findings.empty() ? "" : "\n") + findings;
    if (fits(text) || most_rows == 1) return text;
  }
}

void watch(double interval, unsigned count, bool flows) {
  const bool is_live = isatty(STDOUT_FILENO) && count != 1;
  if (count == 0 && !is_live) count = 1;
  Figures before = Figures::ask();
  for (unsigned shown = 0; count == 0 || shown < count; ++shown) {
    std::this_thread::sleep_for(std::chrono::duration<double>(interval));
    Figures now = Figures::ask();
    winsize screen{};
    if (is_live) ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen);
    const char* const start = is_live ? "\033[H\033[J" : shown != 0 ? "\n" : "";
    fmt::print("{}{}", start, frame(now.since(before), flows, screen.ws_row));
    if (std::fflush(stdout) != 0) return;
    before = std::move(now);
  }
}

}  // namespace

int stat(Arguments& arguments) {
  std::vector<std::string> files;
  bool json = false;
  bool prometheus = false;
  bool flows = false;
  double interval = 1;
  unsigned count = 0;
  arguments.option("reports", files, "Files that the setting `report` wrote, in place of running programs");
  arguments.flag("--json", json, "Print every counter once, as JSON");
  arguments.flag("--prometheus", prometheus, "Print every counter once, as Prometheus text");
  arguments.flag("-f,--flows", flows, "Show each flow too");
  arguments.option("-i,--interval", interval, "Seconds between views");
  arguments.option("-n,--count", count, "Views to show; 0: until interrupted on a terminal, else one");
  arguments.parse();
  if (json && prometheus) arguments.refuse("--json and --prometheus exclude each other");
  if (!(interval >= 0.01 && interval <= 3600)) arguments.refuse("--interval must be from 0.01 to 3600");

  if (files.empty() && !json && !prometheus) {
    watch(interval, count, flows);
    return 0;
  }
  const Figures figures = files.empty() ? Figures::ask() : Figures::read(files);
  fmt::print("{}", json         ? to_json(figures, examine(figures)) + '\n'
                   : prometheus ? to_prometheus(figures, flows)
                                : frame(figures, flows, 0));
  return 0;
}

}  // namespace metaroce::command
