#include "transport/nic/adapter.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "transport/nic/controllers.hpp"
#include "transport/nic/links.hpp"
#include "transport/os/guard.hpp"
#include "transport/os/system.hpp"

namespace metaroce::nic {
namespace {

// Further threads take only the first slots, so that there is always room for 128 processes and more.
constexpr unsigned slots_for_threads = 96;
constexpr unsigned cores_for_thread = 8, most_by_default = 4;

// Never destroyed: the adapter's threads may still run while the program exits.
struct Registry {
  std::mutex mutex;
  std::weak_ptr<Adapter> adapter;
  Adapter* running = nullptr;
};
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

struct Owner {
  ~Owner() {
    if (!adapter) return;
    adapter.reset();
    const std::lock_guard lock(registry().mutex);
    registry().running = nullptr;
  }

  std::optional<Adapter> adapter;
};

// The peer of a program that exits without a word is still owed its last ack.
[[gnu::destructor]] void wind_up() {
  std::shared_ptr<Adapter> adapter;
  if (const std::unique_lock lock(registry().mutex, std::try_to_lock); lock)
    adapter = registry().adapter.lock();
  for (unsigned i = 0; adapter != nullptr && i < adapter->worker_count(); ++i) adapter->worker(i).wind_up();
}

unsigned threads_for(const settings::Settings& settings) {
  if (settings.link == "dpdk") return 1;  // Its ports have one queue.
  if (settings.threads != 0) return settings.threads;
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return 1;
  return std::clamp<unsigned>(CPU_COUNT(&cores) / cores_for_thread, 1, most_by_default);
}

}  // namespace

std::shared_ptr<Adapter> Adapter::get() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                     [] {
                       Registry& child = registry();
                       if (child.running != nullptr) child.running->is_inherited_ = true;
                       child.running = nullptr;
                       child.adapter.reset();
                       child.mutex.unlock();
                     });

  Registry& known = registry();
  std::unique_lock lock(known.mutex);
  // A process holds its slots through one group at a time, so an adapter that is ending must be gone first.
  while (known.running != nullptr) {
    if (auto adapter = known.adapter.lock()) return adapter;
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  }
  os::require_kernel();
  const auto owner = std::make_shared<Owner>();
  known.running = &owner->adapter.emplace(settings::load());
  std::shared_ptr<Adapter> adapter(owner, known.running);
  known.adapter = adapter;
  return adapter;
}

Adapter::Adapter(settings::Settings settings)
    : settings_(std::move(settings)),
      monitor_(monitor::Monitor::of_process(settings_)),
      group_(settings_.udp_port),
      watcher_({settings_.devices, settings_.planes, settings_.framing()}),
      ports_(
          std::make_shared<Ports>(Ports{watcher_.current(), settings_.drained, protection_size(settings_)})),
      announced_(ports_),
      wanted_workers_(std::min(threads_for(settings_), max_workers)) {
  find_controller(settings_.profile.controller);
  for (const settings::NamedProfile& named : settings_.profiles) find_controller(named.profile.controller);
  os::guard::install();

  auto first = make_worker(link::max_slots);
  if (first == nullptr) {
    throw os::Error(EBUSY, std::to_string(link::max_slots) + " processes already share UDP port " +
                               std::to_string(settings_.udp_port) + "; end some, or set another `udp_port`");
  }
  first->watch(group_.rendezvous(), [this] { group_.admit(); });
  if (mrc_group_) first->watch(mrc_group_->rendezvous(), [this] { mrc_group_->admit(); });
  source_.emplace(monitor_, [this](monitor::Report& report) { add_figures(report); });
  monitor_.log()("took slot %u of UDP port %u", first->shard().slot(), settings_.udp_port);
  const std::lock_guard lock(mutex_);
  add_worker(std::move(first));
  watcher_.start([this](const netdev::Snapshot& snapshot) {
    const std::lock_guard held(mutex_);
    publish({snapshot, ports_->drained, ports_->protection_size});
  });
}

// The watcher's thread looks at the workers, so it ends before them.
Adapter::~Adapter() { watcher_.stop(); }

std::unique_ptr<Worker> Adapter::make_worker(unsigned slot_limit) {
  const auto slot = group_.claim(slot_limit);
  if (!slot) return nullptr;
  auto worker = std::make_unique<Worker>(worker_count_, settings_, *slot, mrc_group_.get());
  worker->shard().set_ports(ports_);
  return worker;
}

void Adapter::add_worker(std::unique_ptr<Worker> worker) {
  worker->start();
  workers_[worker_count_] = std::move(worker);
  ++worker_count_;
}

// A thread that polls a CQ does the work of that CQ's worker, so a QP goes where its CQs are.
Worker& Adapter::choose_worker(Cq& sends, Cq& receives) {
  const std::lock_guard lock(mutex_);
  Worker* worker = sends.home() != nullptr ? sends.home() : receives.home();
  if (worker == nullptr) worker = &next_worker();
  sends.offer_home(*worker);
  receives.offer_home(*worker);
  return *worker;
}

Worker& Adapter::next_worker() {
  if (homes_given_ % wanted_workers_ == worker_count_) {
    if (auto worker = make_worker(slots_for_threads)) {
      add_worker(std::move(worker));
    } else {
      wanted_workers_ = worker_count_;
    }
  }
  return *workers_[homes_given_++ % wanted_workers_];
}

Worker* Adapter::worker_of(uint32_t qp) {
  for (unsigned i = 0; i < worker_count_; ++i) {
    if (workers_[i]->shard().slot() == wire::slot_of(qp & number_mask)) return workers_[i].get();
  }
  return nullptr;
}

void Adapter::offer_receive(uint32_t qp) {
  Worker& worker = *worker_of(qp);
  const auto lock = worker.lock();
  if (Endpoint* const endpoint = worker.shard().find(qp & number_mask)) {
    endpoint->offer_receive(qp >> number_bits);
    worker.shard().touch(*endpoint);
    worker.finish_call();
  }
}

void Adapter::attach(metaroce_shim_nic& nic) {
  watcher_.choose(nic.interface);
  const std::lock_guard lock(mutex_);
  const netdev::Interface* const interface = ports_->named(nic.interface);
  if (interface == nullptr)
    throw os::Error(ENODEV, "there is no interface " + nic.interface + "; see `ip link`");
  workers_[0]->shard().link().require(*interface);
  nic.index = interface->index;
  nics_.push_back(&nic);
}

void Adapter::detach(metaroce_shim_nic& nic) {
  const std::lock_guard lock(mutex_);
  std::erase(nics_, &nic);
}

std::shared_ptr<const Ports> Adapter::ports() {
  const std::lock_guard lock(mutex_);
  return ports_;
}

void Adapter::drain(const wire::Address& local, bool drained) {
  const std::lock_guard lock(mutex_);
  Ports ports = *ports_;
  std::erase_if(ports.drained, [&](const wire::Prefix& prefix) { return prefix.contains(local); });
  if (drained) ports.drained.push_back({local, 128});
  publish(std::move(ports));
}

void Adapter::publish(Ports ports) {
  ports_ = std::make_shared<const Ports>(std::move(ports));
  const auto before = announced_;
  if (monitor_.log()) log_changes(*before, *ports_);
  for (unsigned i = 0; i < worker_count_; ++i) {
    const auto lock = workers_[i]->lock();
    workers_[i]->shard().set_ports(ports_);
    workers_[i]->finish_call();
  }
  const netdev::Interface gone;
  for (const metaroce_shim_nic* nic : nics_) {
    const auto state_in = [&](const Ports& known) -> const netdev::Interface& {
      const netdev::Interface* const interface = known.find(nic->index, nic->interface);
      return interface != nullptr ? *interface : gone;
    };
    const netdev::Interface& was = state_in(*before);
    const netdev::Interface& is = state_in(*ports_);
    if (was.carrier != is.carrier)
      nic->raise(is.carrier ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, nullptr);
    if (was.addresses != is.addresses) nic->raise(IBV_EVENT_GID_CHANGE, nullptr);
  }
  announced_ = ports_;
}

}  // namespace metaroce::nic
