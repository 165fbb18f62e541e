#include "transport/os/thread.hpp"

#include <pthread.h>

namespace metaroce::os {
namespace {

// glibc's thread control block points just past the head of this table.
const void* table_of_thread_locals() {
  constexpr size_t head = 2 * sizeof(void*);
#if defined(__x86_64__)
  return reinterpret_cast<const char* const*>(pthread_self())[1] - head;
#elif defined(__aarch64__)
  return static_cast<const char* const*>(__builtin_thread_pointer())[0] - head;
#else
  return nullptr;
#endif
}

}  // namespace

void begin_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  // We may still run when the program exits. Valgrind then reports the table, unless something points to its
  // head.
  static pthread_key_t key;
  static const bool has_key = pthread_key_create(&key, nullptr) == 0;
  if (has_key) pthread_setspecific(key, table_of_thread_locals());
}

}  // namespace metaroce::os
