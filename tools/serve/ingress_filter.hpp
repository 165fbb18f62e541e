// Our filter among tc's on the way into an interface. It stays there when the process ends.
#pragma once

#include <cstdint>
#include <optional>

namespace metaroce::server {

// Each UDP port has its own, with the port's number as its priority. The calls throw os::Error.
struct IngressFilter {
  // The ID of its eBPF program, if it is there.
  std::optional<uint32_t> program() const;
  // Adds it, or replaces it with no gap.
  void attach(int program) const;
  void detach() const;

  int interface;
  uint16_t port;
};

}  // namespace metaroce::server
