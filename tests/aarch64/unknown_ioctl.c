/* A kernel answers an unknown ioctl with ENOTTY, and libibverbs then reads sysfs. qemu-user says ENOSYS. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, void* argument) {
  const int result = (int)syscall(SYS_ioctl, fd, request, argument);
  if (result < 0 && errno == ENOSYS) errno = ENOTTY;
  return result;
}
