#include "transport/monitor/monitor.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <future>

#include "transport/monitor/capture.hpp"

namespace metaroce::monitor {
namespace {

constexpr size_t most_ended_qps = 1024;

// Never destroyed: the engine's threads may still run while the program exits.
std::atomic<Monitor*> current = nullptr;

}  // namespace

Monitor& Monitor::of_process(const settings::Settings& settings) {
  [[maybe_unused]] static const int registered = std::atexit(at_exit);
  if (current == nullptr || current.load()->pid_ != getpid()) current = new Monitor(settings);
  return *current;
}

Monitor::Monitor(const settings::Settings& settings) : pid_(getpid()), log_(settings.log) {
  if (!settings.capture.empty()) capture_ = open_capture(settings.capture);
  if (!settings.report.empty()) report_.emplace("report", settings.report);
}

std::unique_ptr<link::Link> Monitor::tap(std::unique_ptr<link::Link> link, uint16_t port) const {
  return capture_ ? with_capture(std::move(link), *capture_, port) : std::move(link);
}

void Monitor::remember(QpReport qp) {
  const std::lock_guard lock(ended_mutex_);
  if (ended_.size() < most_ended_qps) ended_.push_back(std::move(qp));
}

Report Monitor::collect() {
  const std::lock_guard lock(mutex_);
  Report report = past_;
  if (add_figures_ != nullptr) (*add_figures_)(report);
  report.age = std::chrono::steady_clock::now() - start_;
  return report;
}

void Monitor::write_report() {
  Report report = collect();
  const std::lock_guard lock(ended_mutex_);
  report.qps.insert(report.qps.begin(), ended_.begin(), ended_.end());
  report_->write(to_json(report));
}

// A signal handler may call `exit` on a thread that holds the engine's lock. So another thread takes
// the figures, and is left behind if it cannot.
void Monitor::at_exit() {
  Monitor* const monitor = current;
  if (monitor == nullptr || monitor->pid_ != getpid() || !monitor->report_) return;
  try {
    std::packaged_task<void()> task([monitor] { monitor->write_report(); });
    const auto written = task.get_future();
    std::thread writer(std::move(task));
    const bool is_done = written.wait_for(std::chrono::seconds(5)) == std::future_status::ready;
    is_done ? writer.join() : writer.detach();
  } catch (const std::exception& error) {
    monitor->log_("cannot write the report: %s", error.what());
  }
}

Monitor::Source::Source(Monitor& monitor, std::function<void(Report&)> add_figures)
    : monitor_(monitor), add_figures_(std::move(add_figures)) {
  const std::lock_guard lock(monitor_.mutex_);
  service_.emplace([&monitor](Question question) {
    return (question == Question::totals ? to_totals : to_json)(monitor.collect());
  });
  monitor_.add_figures_ = &add_figures_;
}

Monitor::Source::~Source() {
  service_.reset();
  const std::lock_guard lock(monitor_.mutex_);
  monitor_.add_figures_ = nullptr;
  try {
    add_figures_(monitor_.past_);
  } catch (const std::bad_alloc&) {
    monitor_.log_("out of memory: the report will lack some figures");
  }
}

}  // namespace metaroce::monitor
