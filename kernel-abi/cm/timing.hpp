#pragma once

#include <algorithm>
#include <chrono>

namespace metaroce::cm {

using Duration = std::chrono::milliseconds;

// An unanswered message is repeated ever more slowly, and given up after about 10 s.
constexpr unsigned slowest_try = 5;
constexpr unsigned max_tries = 20;
constexpr Duration retry_interval(unsigned tries) { return Duration(20 << std::min(tries, slowest_try)); }

// How long a program may take to accept or reject.
constexpr Duration program_patience{60'000};
// No kernel says goodbye for a process that was killed, so a connection asks this often.
constexpr Duration probe_interval{5'000};
// From the end of a connection until its QP may be used again.
constexpr Duration time_wait{1'000};
// An ended connection is remembered for longer than its peer repeats anything.
constexpr Duration memory{15'000};

}  // namespace metaroce::cm
