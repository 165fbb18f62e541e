#include "kernel-abi/uverbs.hpp"

#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <array>
#include <string>

#include "transport/os/fd.hpp"

namespace metaroce::kernel_abi {
namespace {

// libibverbs reads events from the descriptor that the provider writes them to, and closes only that.
int open_two_way_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail();
  close(ends[1]);
  const os::Fd read_end(ends[0]);
  const std::string path = "/proc/thread-self/fd/" + std::to_string(read_end.get());
  const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (fd < 0) fail();
  return fd;
}

}  // namespace

void uverbs_command(Bytes command) {
  const auto header = take<ib_uverbs_cmd_hdr>(command);
  if (header.command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) fail(EOPNOTSUPP);
  const auto request = take<ib_uverbs_create_comp_channel>(command);
  const Response<ib_uverbs_create_comp_channel_resp> response(request.response, header.out_words * 4);
  response.give({.fd = static_cast<uint32_t>(open_two_way_pipe())});
}

}  // namespace metaroce::kernel_abi
