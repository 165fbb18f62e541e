// The lock of a shard, and who works it: the program's threads while they are in a call, and a progress
// thread the rest of the time.
#pragma once

#include <atomic>
#include <mutex>

#include "transport/metaroce/packets.hpp"
#include "transport/nic/poll_mode.hpp"
#include "transport/nic/progress_thread.hpp"
#include "transport/nic/shard.hpp"
#include "transport/os/yielding_mutex.hpp"

namespace metaroce::nic {

class Worker {
 public:
  Worker(unsigned index, const settings::Settings& settings, const link::Slot& slot, link::PortGroup* mrc);
  ~Worker() { stop(); }

  // Before `start`.
  void watch(int descriptor, std::function<void()> serve) { thread_.watch(descriptor, std::move(serve)); }
  void start();
  void stop();
  unsigned index() const { return index_; }

  // The program has found a CQ empty: `filled` is its size. One that is armed is about to be slept on.
  void poll(const std::atomic<uint32_t>& filled, bool is_armed);
  // The program is about to sleep.
  void hand_back();
  // The program is exiting.
  void wind_up();

  // The rest need this.
  [[nodiscard]] std::unique_lock<os::YieldingMutex> lock() { return std::unique_lock(mutex_); }
  // The same, once a QP number is out of quarantine. Traffic goes on meanwhile.
  [[nodiscard]] std::unique_lock<os::YieldingMutex> lock_with_number();
  Shard& shard() { return shard_; }

  // A post of sends: the time that it began, and each request's size.
  void begin_post() { post_time_ = now(); }
  Time post_time() const { return post_time_; }
  void count_post(uint64_t bytes) {
    unsent_bytes_ += bytes + protocol::format.max_headers;
    ++unsent_posts_;
  }
  void end_post();
  // Ends any other call that has touched an endpoint.
  void finish_call();
  // Sends what the endpoint has put off.
  void hurry(Endpoint& endpoint);

 private:
  bool has_work() const { return !engine_.is_settled() || engine_.has_turns(); }
  bool wake();
  void work_while_busy();
  Intake step(bool receives, Time time);
  void send_for_caller(Time time);
  void set_polled(bool polled);
  void set_timer(Time time);

  const unsigned index_;
  os::YieldingMutex mutex_;
  Shard shard_;
  engine::Engine& engine_ = shard_.engine();
  ProgressThread thread_;
  PollMode poll_mode_;
  bool is_stopping_ = false;
  std::atomic<uint32_t> polls_turned_away_{0};

  Time post_time_;
  Time idle_since_;
  Time trim_at_ = core::never;
  uint32_t posts_since_poll_ = 0;
  bool had_long_burst_ = false;
  uint32_t unsent_posts_ = 0;
  uint64_t unsent_bytes_ = 0;
};

}  // namespace metaroce::nic
