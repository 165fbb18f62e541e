#pragma once

#include <cerrno>
#include <system_error>

namespace metaroce::lab {

// For calls that fail with a negative number or a null pointer, and leave the cause in errno.
template <typename Result>
Result checked(Result result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

template <typename Object>
Object* checked(Object* result, const char* what) {
  if (!result) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

}  // namespace metaroce::lab
