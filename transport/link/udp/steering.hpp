// The kernel's filter that picks a slot's socket for each packet.
#pragma once

#include <endian.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace metaroce::link {

// What the filter reads of the base header (§8.1).
constexpr size_t destination_qp_offset = 4;
constexpr size_t steered_bytes = 8;
constexpr uint8_t control_opcode = 0xdf;

inline uint32_t destination_of(std::span<const std::byte> packet) {
  uint32_t qp = 0;
  std::memcpy(&qp, &packet[destination_qp_offset], sizeof qp);
  return be32toh(qp);
}

// The kernel takes 4096 instructions, and a service needs two, a slot three.
constexpr size_t max_services = 1600;

struct alignas(8) Service {
  uint32_t name = 0;  // 0: none.
  uint16_t slot = 0;
  uint16_t serial = 0;  // Tells it from an earlier binding of the same name and slot.
};

// Replaces the filter of the whole group that `socket` is in. False, with errno, on failure.
bool steer(int socket, std::span<const unsigned> live_slots, std::span<const Service> services);

}  // namespace metaroce::link
