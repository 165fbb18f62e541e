// AddressSanitizer intercepts every throw, and aborts if the C++ library was not there when the program
// started. That is so in a C program. So each shared object of ours has this, which goes straight to that
// library.
#include <dlfcn.h>

extern "C" [[noreturn]] void throw_directly(void* thrown, void* type,
                                            void (*destroy)(void*)) asm("__cxa_throw");

void throw_directly(void* thrown, void* type, void (*destroy)(void*)) {
  static const auto real = reinterpret_cast<decltype(&throw_directly)>(dlsym(RTLD_NEXT, "__cxa_throw"));
  real(thrown, type, destroy);
  __builtin_unreachable();
}
