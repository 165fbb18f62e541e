#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "transport/monitor/log.hpp"
#include "transport/monitor/report.hpp"
#include "transport/monitor/service.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::monitor {

// All that watches one process. It outlasts the engine, which ends whenever the last device is closed,
// and writes the report when the process exits.
class Monitor {
 public:
  // Made by the first call in each process, which must have no rival. Throws os::Error.
  static Monitor& of_process(const settings::Settings& settings);

  // While one exists, its engine's figures are part of the report, and `metaroce stat` is answered.
  class Source {
   public:
    Source(Monitor& monitor, std::function<void(Report&)> add_figures);
    ~Source();

   private:
    Monitor& monitor_;
    std::function<void(Report&)> add_figures_;
    std::optional<Service> service_;
  };

  const Log& log() const { return log_; }
  // `link`, inside the capture if there is one.
  std::unique_ptr<link::Link> tap(std::unique_ptr<link::Link> link, uint16_t port) const;
  // Keeps the last figures of a QP for the report's file.
  bool remembers_qps() const { return report_.has_value(); }
  void remember(QpReport qp);

 private:
  explicit Monitor(const settings::Settings& settings);

  Report collect();
  void write_report();
  static void at_exit();

  const pid_t pid_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Log log_;
  std::optional<OutputFile> capture_;
  std::optional<OutputFile> report_;

  std::mutex mutex_;  // Taken before the engine's locks,
  const std::function<void(Report&)>* add_figures_ = nullptr;
  Report past_;
  std::mutex ended_mutex_;  // and this after them.
  std::vector<QpReport> ended_;
};

}  // namespace metaroce::monitor
