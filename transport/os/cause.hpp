// Why the calling thread's call was refused: errno, in words.
#pragma once

#include <array>
#include <cstdarg>

namespace metaroce::os {

using Cause = std::array<char, 256>;

// Sets the cause, and returns `error`.
[[gnu::cold, gnu::format(printf, 2, 3)]] int refuse(int error, const char* format, ...) noexcept;
void set_cause(const char* format, va_list values) noexcept;
// Returns it, and leaves none.
Cause take_cause() noexcept;

// One line on standard error, after our name. It is no cancellation point, and keeps errno.
[[gnu::cold, gnu::format(printf, 1, 2)]] void say(const char* format, ...) noexcept;

}  // namespace metaroce::os
