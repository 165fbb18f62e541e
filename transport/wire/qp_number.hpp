// What a destination QP says of the process that receives it.
#pragma once

#include <cstdint>

namespace metaroce::wire {

// The top byte of a 24-bit QP number names a slot of the port.
constexpr unsigned slot_of(uint32_t qp) { return qp >> 16; }

// A destination QP with this bit is a service: a name that any slot may bind.
constexpr uint32_t service_bit = 1U << 31;
constexpr bool is_service(uint32_t qp) { return (qp & service_bit) != 0; }

// A datagram with this Q_Key comes back if nobody has its QP, as one for a service does. It is rdma_cm's.
constexpr uint32_t returnable_qkey = 0x004d434d;

// The same for two QPs only if one process is sure to have both.
constexpr uint32_t receiver_of(uint32_t qp) { return is_service(qp) ? qp : qp & 0xFFFF0000; }

}  // namespace metaroce::wire
