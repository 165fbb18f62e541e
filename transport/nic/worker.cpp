#include "transport/nic/worker.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/os/no_signals.hpp"

namespace metaroce::nic {
namespace {

using std::chrono::microseconds;

// A burst of posts is gathered into a batch, but for the first few, which may be all there is.
constexpr uint32_t posts_sent_at_once = 2;
constexpr uint32_t batch_posts = 32;
constexpr uint64_t batch_bytes = 56 << 10;
// How much a call sends before it leaves the rest to the thread.
constexpr int turns_in_call = 8;
// Waking the thread costs the sender more than it costs the thread to wait this long for the next batch.
constexpr size_t bulk_packets = 7;
constexpr Duration linger = microseconds(100);
// A poller that has found nothing for this long offers its core to whoever it may be waiting for.
constexpr Duration yield_after = microseconds(200);
constexpr uint32_t polls_before_insisting = 16;

bool has_work(const Switchboard& board) { return !board.is_settled() || board.has_turns(); }

// The kernel lets a thread with a short time slice preempt a spinning program when it wakes (Linux 6.12).
void ask_for_short_slices() {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER)
    return;
  attributes.runtime = 100'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

Worker::Worker(unsigned index, const settings::Settings& settings, link::PortGroup& group,
               const link::Slot& slot)
    : index_(index), board_(settings, group, slot), alarm_(board_.link().descriptor()) {}

void Worker::stop() {
  if (!thread_.joinable()) return;
  {
    const auto held = lock();
    is_stopping_ = true;
    const Time time = now();
    alarm_.ring_by(time, time);
  }
  // If the program has closed our descriptors, no alarm can wake it.
  if (fcntl(board_.link().descriptor(), F_GETFD) < 0) pthread_cancel(thread_.native_handle());
  thread_.join();
}

void Worker::start() {
  const os::NoSignals no_signals;
  thread_ = std::thread([this] { run(); });
}

std::unique_lock<os::YieldingMutex> Worker::lock_with_number() {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    if (auto held = lock(); !board_.must_wait_for_number()) return held;
  }
}

// One round of everything.
Intake Worker::step(bool receives) {
  Intake received;
  try {
    if (receives) received = board_.receive();
    const Time time = now();
    // Only after a read, or a timer could go off for a packet whose ack is waiting in the socket.
    if (receives && received.packets == 0) board_.expire(time);
    if (receives && board_.deadline() < time - Attendance::look_in_every) board_.expire(time);
    board_.settle(time);
    board_.give_turn(time);
  } catch (const std::bad_alloc&) {
    ++board_.counters().drop_no_memory;
  }
  board_.flush();
  unsent_posts_ = 0;
  unsent_bytes_ = 0;
  return received;
}

void Worker::run() {
  pthread_setname_np(pthread_self(), "metaroce");
  ask_for_short_slices();
  while (alarm_.sleep()) {
    const auto held = lock();
    if (is_stopping_) return;
    if (const Time time = now(); attendance_.is_attended() && attendance_.has_left(time)) {
      const bool had_work = has_work(board_);
      if (step(true).packets != 0 || had_work) attendance_.let_down(time);
      set_attended(false);
    }
    if (!attendance_.is_attended()) work_while_busy();
    if (is_stopping_) return;
    set_alarm(now());
  }
}

void Worker::work_while_busy() {
  Time linger_until;
  for (size_t rounds = 1; !attendance_.is_attended() && !is_stopping_; ++rounds) {
    const bool is_bulk = step(true).packets >= bulk_packets;
    if (is_bulk && attendance_.is_away(now())) linger_until = now() + linger;
    // Sleeping finds out whether more has come, and serves the other descriptors.
    if (rounds % 1024 == 0) return;
    if (!board_.has_turns() && !is_bulk && now() >= linger_until) return;
    mutex_.give_way();
  }
}

void Worker::set_attended(bool attended) {
  if (attended == attendance_.is_attended()) return;
  attendance_.set_attended(attended);
  alarm_.listen_for_packets(!attended);
}

void Worker::set_alarm(Time time) {
  if (attendance_.is_attended()) {
    alarm_.ring_by(time + Attendance::look_in_every, time);
  } else {
    alarm_.ring_by(has_work(board_) ? time : board_.deadline(), time);
  }
}

// Sends what the program would otherwise have to come back for.
void Worker::send_for_caller(Time time) {
  if (!attendance_.is_attended()) {
    for (int i = 0; i < turns_in_call && has_work(board_); ++i) step(false);
  }
  set_alarm(time);
}

void Worker::poll(const std::atomic<uint32_t>& filled, bool is_armed) {
  std::unique_lock held(mutex_, std::try_to_lock);
  // A busy thread never lets go unless asked, and the program would spin beside it for nothing.
  const bool insists = !held && !is_armed && ++polls_turned_away_ >= polls_before_insisting;
  if (!held && !insists) return std::this_thread::yield();
  if (insists) held.lock();
  polls_turned_away_.store(0, std::memory_order_relaxed);

  const Time start = now();
  const bool is_spinning = insists || (!is_armed && attendance_.is_spinning(start));
  const bool had_work = has_work(board_);
  const bool is_idle = step(true).packets == 0 && !had_work;
  const bool may_leave = filled.load(std::memory_order_relaxed) != 0 && !attendance_.is_trusted(start) &&
                         !board_.awaits_answer();
  const bool is_crowded = attendance_.is_crowded(start);
  if (may_leave || is_armed || is_crowded) {
    set_attended(false);
  } else if (is_spinning) {
    set_attended(true);
  }
  send_for_caller(start);
  posts_since_poll_ = 0;

  const Time end = now();
  attendance_.note_call(end);
  if (!is_idle || !is_spinning) idle_since_ = end;
  if (!is_idle || is_armed || (!is_crowded && end - idle_since_ < yield_after)) return;
  held.unlock();
  std::this_thread::yield();
  if (const Time back = now(); back - end > yield_after) {
    held.lock();
    attendance_.note_crowding(back);
  }
}

void Worker::hand_back() {
  const auto held = lock();
  if (!attendance_.is_attended()) return;
  set_attended(false);
  send_for_caller(now());
}

void Worker::end_post() {
  const bool will_return = attendance_.is_attended() && attendance_.is_trusted(post_time_);
  if (will_return && ++posts_since_poll_ > posts_sent_at_once && unsent_posts_ < batch_posts &&
      unsent_bytes_ < batch_bytes) {
    return attendance_.note_call(post_time_);
  }
  step(false);
  send_for_caller(post_time_);
  attendance_.note_call(now());
}

void Worker::hurry(Endpoint& endpoint) {
  endpoint.hurry();
  board_.touch(endpoint);
  finish_call();
}

void Worker::wind_up() {
  // The exit may come from a signal handler that has interrupted a call, so the lock may never be free.
  std::unique_lock held(mutex_, std::defer_lock);
  for (const Time end = now() + std::chrono::milliseconds(20); !held.try_lock(); std::this_thread::yield()) {
    if (now() > end) return;
  }
  for (const auto& [number, endpoint] : board_.endpoints()) hurry(*endpoint);
}

void Worker::finish_call() {
  if (!has_work(board_)) return;
  step(false);
  send_for_caller(now());
}

}  // namespace metaroce::nic
