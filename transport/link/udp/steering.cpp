#include "transport/link/udp/steering.hpp"

#include <linux/filter.h>
#include <sys/socket.h>

#include <vector>

#include "transport/link/udp/port_group.hpp"
#include "transport/os/filter.hpp"

namespace metaroce::link {
namespace {

// Classic BPF over the UDP payload. What it returns is the index of a socket.
struct Program {
  void add(uint16_t code, uint32_t value = 0) { instructions.push_back({code, 0, 0, value}); }
  // Skips `if_so` instructions if the test holds, and `if_not` otherwise.
  void skip(uint16_t test, uint32_t value, uint8_t if_so, uint8_t if_not) {
    instructions.push_back({static_cast<uint16_t>(BPF_JMP | test | BPF_K), if_so, if_not, value});
  }
  void load_qp() { add(BPF_LD | BPF_W | BPF_ABS, destination_qp_offset); }
  void load_slot() { add(BPF_LD | BPF_B | BPF_ABS, destination_qp_offset + 1); }
  void return_loaded() { add(BPF_RET | BPF_A); }
  void return_if_equal(uint32_t value, unsigned slot) {
    skip(BPF_JEQ, value, 0, 1);
    add(BPF_RET | BPF_K, slot);
  }
  // Runs what `body` adds, which may be too long for a test to skip, only if the test holds.
  void when(uint16_t test, uint32_t value, const auto& body) {
    skip(test, value, 1, 0);
    add(BPF_JMP | BPF_JA);
    const size_t start = instructions.size();
    body();
    instructions[start - 1].k = instructions.size() - start;
  }

  std::vector<sock_filter> instructions;
};

void add_services(Program& program, std::span<const Service> services) {
  program.add(BPF_ALU | BPF_AND | BPF_K, ~wire::service_bit);
  for (const Service& service : services)
    program.return_if_equal(service.name & ~wire::service_bit, service.slot);
}

// A control packet asks for an answer even when nobody has its destination.
void add_control(Program& program, std::span<const unsigned> live_slots) {
  program.load_qp();
  program.add(BPF_ALU | BPF_RSH | BPF_K, 16);
  for (size_t i = 0; i < live_slots.size(); ++i) {
    const size_t later = live_slots.size() - 1 - i;
    program.skip(BPF_JEQ, live_slots[i], later, later == 0 ? 1 : 0);
  }
  program.return_loaded();
  // A process that is killed cannot rebuild the filter. Choosing by chance lets a retry miss it.
  program.add(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_RANDOM);
  program.add(BPF_ALU | BPF_MOD | BPF_K, live_slots.size());
  for (size_t i = 0; i < live_slots.size(); ++i) program.return_if_equal(i, live_slots[i]);
}

}  // namespace

bool steer(int socket, std::span<const unsigned> live_slots, std::span<const Service> services) {
  Program program;
  program.load_qp();
  program.when(BPF_JSET, wire::service_bit, [&] { add_services(program, services); });
  if (!live_slots.empty()) {
    program.add(BPF_LD | BPF_B | BPF_ABS, 0);
    program.when(BPF_JEQ, control_opcode, [&] { add_control(program, live_slots); });
  }
  program.load_slot();
  program.return_loaded();
  return os::set_filter(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, program.instructions);
}

}  // namespace metaroce::link
