// A check drives a back end as programs do, through libibverbs, with both ends of each QP on one device.
// It fails by throwing.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "tools/check-backend/fixture.hpp"

#define EXPECT(condition) ((condition) ? void() : throw std::runtime_error("expected " #condition))

namespace metaroce::test {

// The back end lacks what the check is about, and says so properly.
struct NotOffered {};

inline void needs(bool is_offered) {
  if (!is_offered) throw NotOffered{};
}

// For the first call of something optional.
inline void offered(int error) {
  needs(error != EOPNOTSUPP);
  succeed(error, "the first call");
}

template <class Object>
Owned<Object> offered(Object* made) {
  offered(refusal(made));
  return made;
}

struct Subject : Device {
  explicit Subject(const std::string& interface);

  // Within the device's limits, and on its first address.
  Shape shape(ibv_qp_type type = IBV_QPT_RC) const;
  Pair pair(size_t size = 1 << 18) const { return {*this, shape(), shape(), size}; }

  const std::string interface;
  std::string address;
};

struct Check {
  std::string name;
  std::function<void(const Subject&)> run;
};

std::vector<Check> required_checks();
std::vector<Check> optional_checks();

}  // namespace metaroce::test
