#include "transport/nic/worker.hpp"

#include <thread>
#include <utility>

namespace metaroce::nic {
namespace {

using std::chrono::microseconds;

// A burst of posts is gathered into a batch, but for the first few, which may be all there is.
// After a long burst, even those wait.
constexpr uint32_t posts_sent_at_once = 2;
constexpr uint32_t batch_posts = 64;
constexpr uint64_t batch_bytes = 56 << 10;
// How much a call sends before it leaves the rest to the thread.
constexpr int turns_in_call = 8;
// Waking the thread costs the sender more than it costs the thread to wait this long for the next batch.
constexpr size_t bulk_packets = 7;
constexpr Duration linger = microseconds(100);
// A poller that has found nothing for this long offers its core to whoever it may be waiting for.
constexpr Duration yield_after = microseconds(200);
constexpr uint32_t polls_before_insisting = 16;
// A step of the system clock can make a packet seem to have waited for any time.
constexpr Duration longest_unread = std::chrono::seconds(1);
constexpr Duration trim_interval = std::chrono::seconds(1);

}  // namespace

Worker::Worker(unsigned index, const settings::Settings& settings, const link::Slot& slot,
               link::PortGroup* mrc)
    : index_(index), shard_(settings, slot, mrc), thread_(shard_.descriptors()) {}

void Worker::stop() {
  if (!thread_.is_running()) return;
  {
    const auto held = lock();
    is_stopping_ = true;
    const Time time = now();
    thread_.wake_by(time, time);
  }
  thread_.join();
}

void Worker::start() {
  thread_.start([this] { return wake(); });
}

std::unique_lock<os::YieldingMutex> Worker::lock_with_number() {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    if (auto held = lock(); !shard_.must_wait_for_number()) return held;
  }
}

// One round of everything. Reading the clock is a good part of a small message's cost, so the caller does.
Intake Worker::step(bool receives, Time time) {
  Intake received;
  try {
    if (receives) received = shard_.receive(time);
    if (received.packets >= bulk_packets) time = now();
    // A timer must not go off for a packet whose ack still waits in the socket, as after this end could not
    // run.
    const Duration unread =
        received.packets == 0 ? Duration{} : std::max(received.waited, {}) + PollMode::check_interval;
    if (receives) engine_.expire(time - std::min(unread, longest_unread), time);
    engine_.settle(time);
    const bool has_sent = engine_.give_turn(time);
    if (time >= trim_at_) {
      shard_.flush();
      trim_at_ = shard_.trim() ? time + trim_interval : core::never;
    } else if (trim_at_ == core::never && (has_sent || received.packets != 0)) {
      trim_at_ = time + trim_interval;
    }
  } catch (const std::bad_alloc&) {
    ++engine_.counters().drop_no_memory;
  }
  shard_.flush();
  unsent_posts_ = 0;
  unsent_bytes_ = 0;
  return received;
}

// Returns false if the thread is to end.
bool Worker::wake() {
  shard_.refresh_keys();
  const auto held = lock();
  if (is_stopping_) return false;
  if (const Time time = now(); poll_mode_.is_polled() && poll_mode_.has_left(time)) {
    const bool had_work = has_work();
    if (step(true, time).packets != 0 || had_work) poll_mode_.note_lapse(time);
    set_polled(false);
  }
  if (!poll_mode_.is_polled()) work_while_busy();
  set_timer(now());
  return !is_stopping_;
}

void Worker::work_while_busy() {
  Time linger_until;
  for (size_t rounds = 1; !poll_mode_.is_polled() && !is_stopping_; ++rounds) {
    const bool is_bulk = step(true, now()).packets >= bulk_packets;
    if (is_bulk && poll_mode_.is_away(now())) linger_until = now() + linger;
    // Sleeping finds out whether more has come, and serves the other descriptors.
    if (rounds % 1024 == 0) return;
    if (!engine_.has_turns() && !is_bulk && now() >= linger_until) return;
    mutex_.give_way();
  }
}

void Worker::set_polled(bool polled) {
  if (polled == poll_mode_.is_polled()) return;
  poll_mode_.set_polled(polled);
  thread_.listen_for_packets(!polled);
}

void Worker::set_timer(Time time) {
  if (poll_mode_.is_polled()) {
    thread_.wake_by(time + PollMode::check_interval, time);
  } else {
    const bool may_sleep = !has_work() && shard_.link().may_sleep();
    thread_.wake_by(may_sleep ? std::max(std::min(engine_.deadline(), trim_at_), time) : time, time);
  }
}

// Sends what the program would otherwise have to come back for.
void Worker::send_for_caller(Time time) {
  if (!poll_mode_.is_polled()) {
    for (int i = 0; i < turns_in_call && has_work(); ++i) step(false, now());
  }
  set_timer(time);
}

void Worker::poll(const std::atomic<uint32_t>& filled, bool is_armed) {
  std::unique_lock held(mutex_, std::try_to_lock);
  // A busy thread never lets go unless asked, and the program would spin beside it for nothing.
  const bool insists = !held && !is_armed && ++polls_turned_away_ >= polls_before_insisting;
  if (!held && !insists) return std::this_thread::yield();
  if (insists) held.lock();
  polls_turned_away_.store(0, std::memory_order_relaxed);

  const Time start = now();
  const bool is_spinning = insists || (!is_armed && poll_mode_.is_spinning(start));
  const bool had_work = has_work();
  const bool is_idle = step(true, start).packets == 0 && !had_work;
  const bool may_leave =
      filled.load(std::memory_order_relaxed) != 0 && !poll_mode_.is_trusted(start) && !engine_.holds_ack();
  const bool is_crowded = poll_mode_.is_crowded(start);
  if (may_leave || is_armed || is_crowded) {
    set_polled(false);
  } else if (is_spinning) {
    set_polled(true);
  }
  send_for_caller(start);
  if (posts_since_poll_ != 0) had_long_burst_ = std::exchange(posts_since_poll_, 0) > batch_posts / 2;

  const Time end = is_idle ? start : now();
  poll_mode_.note_call(end);
  if (!is_idle || !is_spinning) idle_since_ = end;
  if (!is_idle || is_armed || (!is_crowded && end - idle_since_ < yield_after)) return;
  held.unlock();
  std::this_thread::yield();
  if (const Time back = now(); back - end > yield_after) {
    held.lock();
    poll_mode_.note_crowding(back);
  }
}

void Worker::hand_back() {
  const auto held = lock();
  if (!poll_mode_.is_polled()) return;
  set_polled(false);
  send_for_caller(now());
}

void Worker::end_post() {
  const bool will_return = poll_mode_.is_polled() && poll_mode_.is_trusted(post_time_);
  const uint32_t at_once = had_long_burst_ ? 0 : posts_sent_at_once;
  if (will_return && ++posts_since_poll_ > at_once && unsent_posts_ < batch_posts &&
      unsent_bytes_ < batch_bytes) {
    return poll_mode_.note_call(post_time_);
  }
  step(false, post_time_);
  send_for_caller(post_time_);
  poll_mode_.note_call(now());
}

void Worker::hurry(Endpoint& endpoint) {
  endpoint.transport().hurry();
  shard_.touch(endpoint);
  finish_call();
}

void Worker::wind_up() {
  // The exit may come from a signal handler that has interrupted a call, so the lock may never be free.
  std::unique_lock held(mutex_, std::defer_lock);
  for (const Time end = now() + std::chrono::milliseconds(20); !held.try_lock(); std::this_thread::yield()) {
    if (now() > end) return;
  }
  shard_.for_each([&](Endpoint& endpoint) { hurry(endpoint); });
}

void Worker::finish_call() {
  if (!has_work()) return;
  step(false, now());
  send_for_caller(now());
}

}  // namespace metaroce::nic
