// Control verbs refuse by throwing; `entry` turns that into what their C caller expects.
#pragma once

#include <cerrno>
#include <new>
#include <type_traits>

namespace metaroce::provider {

struct Refusal {
  int error;
};

inline void require(bool condition, int error = EINVAL) {
  if (!condition) throw Refusal{error};
}

// For what the shim returns.
inline void check(int error) { require(error == 0, error); }

// `Verb` as an entry of the operations table: a refusal sets errno, and returns null or the errno value.
// Nothing else is caught, so that pthread_cancel can still unwind.
template <auto Verb, typename... Arguments>
auto entry(Arguments... arguments) -> decltype(Verb(arguments...)) {
  int error = ENOMEM;
  try {
    return Verb(arguments...);
  } catch (const Refusal& refusal) {
    error = refusal.error;
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
  }
  errno = error;
  if constexpr (std::is_pointer_v<decltype(Verb(arguments...))>) {
    return nullptr;
  } else {
    return error;
  }
}

}  // namespace metaroce::provider
