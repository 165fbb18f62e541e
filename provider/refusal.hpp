// Control verbs refuse by throwing; `entry` turns that into what their C caller expects.
#pragma once

#include <cerrno>
#include <type_traits>

#include "transport/os/attempt.hpp"

namespace metaroce::provider {

inline void require(bool condition, int error = EINVAL) {
  if (!condition) throw os::Error(error);
}

// For what the shim returns.
inline void check(int error) { require(error == 0, error); }

// `Verb` as an entry of the operations table: a refusal sets errno, and returns null or the errno value.
template <auto Verb, typename... Arguments>
auto entry(Arguments... arguments) -> decltype(Verb(arguments...)) {
  decltype(Verb(arguments...)) result{};
  const int error = os::attempt([&] { result = Verb(arguments...); });
  if (error == 0) return result;
  errno = error;
  if constexpr (std::is_pointer_v<decltype(result)>) {
    return nullptr;
  } else {
    return error;
  }
}

}  // namespace metaroce::provider
