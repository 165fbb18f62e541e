// Control verbs refuse by throwing; `entry` turns that into what their C caller expects.
#pragma once

#include <algorithm>
#include <cerrno>
#include <type_traits>

#include "transport/os/attempt.hpp"
#include "transport/os/cause.hpp"

namespace metaroce::provider {

// The cause is what the setting `debug` prints. Without an errno value it is EINVAL.
[[gnu::format(printf, 2, 3)]] void require(bool condition, const char* cause, ...);
[[gnu::format(printf, 3, 4)]] void require(bool condition, int error, const char* cause, ...);

// For what the shim returns.
inline void check(int error) {
  if (error != 0) throw os::Error(error);
}

// Reads the setting `debug`.
void start_reporting() noexcept;
[[gnu::cold]] void report_refusal(const char* verb, int error) noexcept;

// Returns `error`, which is what a verb returns.
inline int reported(const char* verb, int error) {
  if (error != 0) report_refusal(verb, error);
  return error;
}

template <size_t Size>
struct VerbName {
  constexpr VerbName(const char (&literal)[Size]) { std::copy_n(literal, Size, text); }
  char text[Size]{};
};

// `Verb` as an entry of the operations table: a refusal sets errno, and returns null or the errno value.
template <auto Verb, VerbName name = "", typename... Arguments>
auto entry(Arguments... arguments) -> decltype(Verb(arguments...)) {
  decltype(Verb(arguments...)) result{};
  const int error = os::attempt([&] { result = Verb(arguments...); });
  if (error == 0) return result;
  report_refusal(name.text, error);
  errno = error;
  if constexpr (std::is_pointer_v<decltype(result)>) {
    return nullptr;
  } else {
    return error;
  }
}

}  // namespace metaroce::provider
