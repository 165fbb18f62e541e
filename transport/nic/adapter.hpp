// The software NIC of one process, shared by all of its open devices.
//
// Locks are taken in this order: the watcher's, the adapter's, a worker's, and last that of a CQ, an SRQ or
// the windows.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "transport/netdev/watcher.hpp"
#include "transport/nic/cq.hpp"
#include "transport/nic/keys.hpp"
#include "transport/nic/nic.hpp"
#include "transport/nic/worker.hpp"

namespace metaroce::nic {

class Adapter {
 public:
  static constexpr unsigned max_workers = os::Rcu::max_readers;

  // Starts it, if no device is open. Throws settings::Error and os::Error.
  static std::shared_ptr<Adapter> get();
  explicit Adapter(settings::Settings settings);
  ~Adapter();

  // In a forked child the threads are gone and any lock may be held, so nothing here may be touched.
  bool is_inherited() const { return is_inherited_; }
  const settings::Settings& settings() const { return settings_; }

  // An open device gets the events of its port.
  void attach(metaroce_shim_nic& nic);
  void detach(metaroce_shim_nic& nic);
  std::shared_ptr<const Ports> ports();
  void drain(const wire::Address& local, bool drained);

  unsigned worker_count() const { return worker_count_; }
  Worker& worker(unsigned index) { return *workers_[index]; }
  // For a new QP; and that of an existing one, if it is this process's.
  Worker& choose_worker(Cq& sends, Cq& receives);
  Worker* worker_of(uint32_t qp);
  void offer_receive(uint32_t qp);

  Keys& keys() { return keys_; }

 private:
  std::unique_ptr<Worker> make_worker(unsigned slot_limit);
  void add_worker(std::unique_ptr<Worker> worker);
  Worker& next_worker();
  void publish(Ports ports);
  void add_figures(monitor::Report& report);
  void log_changes(const Ports& before, const Ports& after) const;

  const settings::Settings settings_;
  monitor::Monitor& monitor_;
  bool is_inherited_ = false;
  link::PortGroup group_;
  const std::unique_ptr<link::PortGroup> mrc_group_ = join_mrc_port(settings_);
  netdev::Watcher watcher_;
  Keys keys_;

  std::mutex mutex_;
  std::shared_ptr<const Ports> ports_;
  std::shared_ptr<const Ports> announced_;  // By async events. It lags while `publish` finds no memory.
  std::vector<metaroce_shim_nic*> nics_;
  unsigned wanted_workers_;
  unsigned homes_given_ = 0;
  std::atomic<unsigned> worker_count_{0};
  std::array<std::unique_ptr<Worker>, max_workers> workers_;
  // Last, so that it ends while the workers still have their figures.
  std::optional<monitor::Monitor::Source> source_;
};

}  // namespace metaroce::nic
