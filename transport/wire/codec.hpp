// Packets to bytes and back.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "transport/wire/headers.hpp"
#include "transport/wire/mcrc.hpp"

namespace metaroce::wire {

// The most that headers and the mCRC add to a payload.
constexpr size_t max_overhead = 56;

// Why bytes are no packet (§8.1.5).
enum class Drop : uint8_t { none, truncated, bad_mcrc, foreign_opcode, bad_version };

// Total: any bytes give a packet or a reason to drop them. The packet's payload points into `bytes`.
[[nodiscard]] Drop parse(Bytes bytes, Packet& packet, bool has_mcrc = true);

// The size of a whole packet, with its padding and mCRC.
size_t packet_size(Opcode opcode, size_t payload_size);
size_t packet_size(const Ack& ack);
size_t packet_size(const RnrCancel& cancel);
size_t packet_size(const Control& control);

// Each fills `packet`, which has the size above. An ack may be given more, and is padded.
void write(std::span<std::byte> packet, const Base& base, const Ack& ack);
void write(std::span<std::byte> packet, const Base& base, const RnrCancel& cancel);
void write(std::span<std::byte> packet, const Base& base, const Control& control);

// Writes all but the payload and the mCRC, and returns the payload's place. The caller fills that,
// straight from the program's memory, and then calls `seal`.
std::span<std::byte> write_headers(std::span<std::byte> packet, const Base& base, const Data& data,
                                   size_t payload_size);

using HelloBytes = std::array<std::byte, 32>;
HelloBytes to_bytes(const Hello& hello);
std::optional<Hello> hello_in(const Control& control);

// Fills `packet`, which has no mCRC, with zeros after its first `size` bytes. A data packet declares them,
// and can count to 15 (§8.2).
void pad(std::span<std::byte> packet, size_t size);

}  // namespace metaroce::wire
