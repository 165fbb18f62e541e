// Asks a host's kernel whether any process there has MetaRoCE's UDP port. It says no by ICMP.
#pragma once

#include "kernel-abi/cm/connections.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::cm {

class Inquiry {
 public:
  Inquiry(const wire::Address& host, uint16_t port, int interface);

  // Returns false, and does nothing, if it has asked a moment ago.
  bool ask(Time now);
  // Only a recent answer counts, since another process may have started there.
  bool is_refused(Time now);

 private:
  os::Fd socket_;
  Time asked_at_;
  Time refused_at_;
};

}  // namespace metaroce::cm
