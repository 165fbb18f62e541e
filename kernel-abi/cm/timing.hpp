#pragma once

#include <algorithm>
#include <chrono>

namespace metaroce::cm {

using Duration = std::chrono::milliseconds;

// An unanswered message is repeated ever more slowly, and given up after about 10 s.
constexpr unsigned slowest_try = 5;
constexpr unsigned max_tries = 20;
constexpr Duration retry_interval(unsigned tries) { return Duration(20 << std::min(tries, slowest_try)); }
// After about 2.5 s. The peer has often exited; if not, its probe will tell it.
constexpr unsigned disconnect_tries = 7;
// For about 1.3 s. Programs such as qperf name their port before they listen on it, and count on a
// kernel's listen being quicker than the peer's request.
constexpr unsigned no_listener_tries = 6;

// Deadlines that are served in one go, so that answers are read in between.
constexpr unsigned max_burst = 32;

// How long a program may take to accept or reject.
constexpr Duration program_patience{60'000};
// No kernel says goodbye for a process that was killed, so a connection asks this often.
constexpr Duration probe_interval{1'000};
// For about 15 s.
constexpr unsigned probe_tries = 28;
// After so many, the peer's host is asked whether the process is still there.
constexpr unsigned tries_before_inquiry = 2;
// From the end of a connection until its QP may be used again.
constexpr Duration time_wait{1'000};
// An ended connection is remembered for longer than its peer repeats anything.
constexpr Duration memory{15'000};

}  // namespace metaroce::cm
