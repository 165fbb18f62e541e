#include "transport/link/udp/zero_copy.hpp"

#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <ctime>

// It needs <ctime> first.
#include <linux/errqueue.h>

#include "transport/os/system.hpp"

namespace metaroce::link {

// These go round libc, whose calls are cancellation points.
bool ZeroCopy::send(int socket, wire::Bytes batch) {
  constexpr unsigned sends_between_reads = 16;
  if (state_ == State::untried)
    state_ = os::set_option(socket, SOL_SOCKET, SO_ZEROCOPY, 1) ? State::useful : State::useless;
  if (state_ == State::useful && ++sends_ % sends_between_reads == 0) read_notices(socket);
  // It fails, too, while the user's limit on locked memory is reached.
  return state_ == State::useful && syscall(SYS_sendto, socket, batch.data(), batch.size(),
                                            MSG_DONTWAIT | MSG_ZEROCOPY, nullptr, 0) >= 0;
}

// Acks tell when a page is free. Notices matter only in that they must not pile up, and say if the kernel had
// to copy after all, as it does for veth. That costs more than a plain copy.
void ZeroCopy::read_notices(int socket) {
  for (;;) {
    alignas(cmsghdr) std::array<std::byte, 128> control{};
    msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
    if (syscall(SYS_recvmsg, socket, &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0) return;
    sock_extended_err notice{};
    std::memcpy(&notice, &control[CMSG_LEN(0)], sizeof notice);
    if (notice.ee_origin == SO_EE_ORIGIN_ZEROCOPY && (notice.ee_code & SO_EE_CODE_ZEROCOPY_COPIED) != 0)
      state_ = State::useless;
  }
}

}  // namespace metaroce::link
