// Where C calls us. No exception gets past this, and the program cannot cancel the thread halfway.
#pragma once

#include <cstdio>
#include <system_error>
#include <type_traits>

#include "transport/os/system.hpp"

namespace metaroce::os {

// Returns what `call` does, if anything, or the errno value of what it throws, whose text goes to `message`.
template <class Call>
int attempt(Call call, char* message = nullptr, size_t message_size = 0) noexcept {
  const auto refuse = [&](int code, const std::exception& error) {
    if (message_size != 0) std::snprintf(message, message_size, "%s", error.what());
    return code;
  };
  try {
    const NoCancel no_cancel;
    if constexpr (std::is_void_v<decltype(call())>) {
      call();
      return 0;
    } else {
      return call();
    }
  } catch (const Error& error) {
    return refuse(error.code, error);
  } catch (const std::system_error& error) {
    return refuse(error.code().value(), error);
  } catch (const std::exception& error) {
    return refuse(ENOMEM, error);
  }
}

}  // namespace metaroce::os
