#include "provider/refusal.hpp"

#include <atomic>
#include <cstring>

#include "transport/settings/settings.hpp"

namespace metaroce::provider {
namespace {

constinit std::atomic<bool> is_reporting{false};

}  // namespace

void require(bool condition, const char* cause, ...) {
  if (condition) return;
  va_list values;
  va_start(values, cause);
  os::set_cause(cause, values);
  va_end(values);
  throw os::Error(EINVAL);
}

void require(bool condition, int error, const char* cause, ...) {
  if (condition) return;
  va_list values;
  va_start(values, cause);
  os::set_cause(cause, values);
  va_end(values);
  throw os::Error(error);
}

void start_reporting() noexcept {
  os::attempt([] { is_reporting = settings::load().debug; });
}

void report_refusal(const char* verb, int error) noexcept {
  const os::Cause cause = os::take_cause();
  if (!is_reporting || !verb[0]) return;
  os::say("%s fails with %s: %s", verb, strerrorname_np(error),
          cause[0] ? cause.data() : strerrordesc_np(error));
}

}  // namespace metaroce::provider
