#include "transport/os/borrow.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <sstream>

#include "transport/os/system.hpp"
#include "transport/os/unix_socket.hpp"

namespace metaroce::os {

// An offer is a listener. Its name gives the descriptor, and the kernel vouches for its process and user.
Fd offer_socket(const std::string& topic, int socket) {
  Fd offer(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const std::string name = topic + std::to_string(socket) + '+' + std::to_string(inode_of(socket)) + '+' +
                           std::to_string(inode_of(offer.get()));
  return give_name(offer.get(), name) && listen(offer.get(), SOMAXCONN) == 0 ? std::move(offer) : Fd();
}

bool borrow_socket(const std::string& topic, const std::function<bool(Fd)>& suits) {
  if (access("/proc/thread-self/net/unix", R_OK) != 0) return false;
  for (const std::string& name : names_from(topic)) {
    const auto lender = peer_of(connect_to(name, SOCK_SEQPACKET).get());
    int number = -1;
    ino_t inode = 0;
    std::istringstream(name.substr(topic.size())) >> number >> inode;
    if (!lender || lender->uid != geteuid()) continue;
    const Fd process(static_cast<int>(syscall(SYS_pidfd_open, lender->pid, 0)));
    Fd copy(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), number, 0)));
    if (copy && inode_of(copy.get()) == inode && suits(std::move(copy))) return true;
  }
  return false;
}

}  // namespace metaroce::os
