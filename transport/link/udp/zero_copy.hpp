// MSG_ZEROCOPY on one connected socket, for kernels that would copy what is spliced.
#pragma once

#include <cstdint>

#include "transport/wire/bytes.hpp"

namespace metaroce::link {

class ZeroCopy {
 public:
  // False if the batch was not sent, and should be copied. Its pages stay the kernel's until it has arrived.
  bool send(int socket, wire::Bytes batch);

 private:
  enum class State : uint8_t { untried, useful, useless };

  void read_notices(int socket);

  State state_ = State::untried;
  uint8_t sends_ = 0;
};

}  // namespace metaroce::link
