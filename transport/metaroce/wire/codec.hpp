// Packets to bytes and back. The mCRC is no part of them: see transport/protection.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "transport/metaroce/wire/headers.hpp"

namespace metaroce::wire {

// The most that headers add to a payload.
constexpr size_t max_headers = 52;

// Why bytes are no packet (§8.1.5).
enum class Drop : uint8_t { none, truncated, foreign_opcode, bad_version };

// Total: any bytes give a packet or a reason to drop them. The packet's payload points into `bytes`.
[[nodiscard]] Drop parse(Bytes bytes, Packet& packet);

// The size of a whole packet, with its padding.
size_t packet_size(Opcode opcode, size_t payload_size);
size_t packet_size(const Ack& ack);
size_t packet_size(const RnrCancel& cancel);
size_t packet_size(const Control& control);

// Each fills `packet`, which has at least the size above. The rest is padding.
void write(std::span<std::byte> packet, const Base& base, const Ack& ack);
void write(std::span<std::byte> packet, const Base& base, const RnrCancel& cancel);
void write(std::span<std::byte> packet, const Base& base, const Control& control);

// Writes all but the payload, and returns its place. The caller fills that, straight from the program's
// memory. A data packet declares its padding, and can count to 15 (§8.2).
std::span<std::byte> write_headers(std::span<std::byte> packet, const Base& base, const Data& data,
                                   size_t payload_size);

using HelloBytes = std::array<std::byte, 32>;
HelloBytes to_bytes(const Hello& hello);
std::optional<Hello> hello_in(const Control& control);

}  // namespace metaroce::wire
