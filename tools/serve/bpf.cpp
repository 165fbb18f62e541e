#include "tools/serve/bpf.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <span>

#include "transport/os/system.hpp"

namespace metaroce::server::bpf {
namespace {

uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// The kernel wants every byte that a command does not use to be zero.
int call(bpf_cmd command, const auto& fill) {
  bpf_attr attributes;
  std::memset(&attributes, 0, sizeof attributes);
  fill(attributes);
  return syscall(SYS_bpf, command, &attributes, sizeof attributes);
}

os::Fd open(bpf_cmd command, const char* action, const auto& fill) {
  os::Fd fd(call(command, fill));
  if (fd) return fd;
  const os::Error error = os::system_error(action);
  throw os::Error(error.code,
                  error.what() + std::string("; it takes the host's root, and Linux 5.8 or later"));
}

void describe(const os::Fd& object, auto& info) {
  const int result = call(BPF_OBJ_GET_INFO_BY_FD, [&](bpf_attr& attributes) {
    attributes.info = {static_cast<uint32_t>(object.get()), sizeof info, address_of(&info)};
  });
  if (result != 0) throw os::system_error("inspect an eBPF object");
}

}  // namespace

os::Fd create_map(const char* name, bpf_map_type type, size_t key_size, size_t value_size, size_t capacity) {
  return open(BPF_MAP_CREATE, "make an eBPF map", [&](bpf_attr& attributes) {
    attributes.map_type = type;
    attributes.key_size = key_size;
    attributes.value_size = value_size;
    attributes.max_entries = capacity;
    std::string_view(name).copy(attributes.map_name, sizeof attributes.map_name - 1);
  });
}

std::map<std::string, os::Fd> maps_of_program(uint32_t id) {
  const os::Fd program = open(BPF_PROG_GET_FD_BY_ID, "open the eBPF program of an earlier service",
                              [&](bpf_attr& attributes) { attributes.prog_id = id; });
  std::array<uint32_t, 16> ids{};
  bpf_prog_info info{.nr_map_ids = ids.size(), .map_ids = address_of(ids.data())};
  describe(program, info);
  std::map<std::string, os::Fd> maps;
  for (const uint32_t each : std::span(ids).first(std::min<size_t>(info.nr_map_ids, ids.size()))) {
    os::Fd map = open(BPF_MAP_GET_FD_BY_ID, "open an eBPF map of an earlier service",
                      [&](bpf_attr& attributes) { attributes.map_id = each; });
    bpf_map_info map_info{};
    describe(map, map_info);
    maps[map_info.name] = std::move(map);
  }
  return maps;
}

bool on_element(bpf_cmd command, int map, const void* key, const void* value) {
  const int result = call(command, [&](bpf_attr& attributes) {
    attributes.map_fd = map;
    attributes.key = address_of(key);
    attributes.value = address_of(value);
  });
  if (result != 0 && errno != ENOENT) throw os::system_error("use an eBPF map");
  return result == 0;
}

void Assembler::add(uint8_t code, Register target, Register source, int16_t offset, int32_t value) {
  code_.push_back({code, target, source, offset, value});
}

Assembler::Label Assembler::label() {
  places_.emplace_back();
  return {places_.size() - 1};
}

void Assembler::compute(uint8_t operation, Register target, Operand operand) {
  add(BPF_ALU64 | operation | operand.kind, target, operand.source, 0, operand.value);
}

void Assembler::load(uint8_t size, Register target, Register base, int16_t offset) {
  add(BPF_LDX | BPF_MEM | size, target, base, offset, 0);
}

void Assembler::store(uint8_t size, Register base, int16_t offset, Operand operand) {
  add((operand.kind == BPF_X ? BPF_STX : BPF_ST) | BPF_MEM | size, base, operand.source, offset,
      operand.value);
}

// It fills two instructions.
void Assembler::load_map(Register target, int map) {
  add(BPF_LD | BPF_DW, target, static_cast<Register>(BPF_PSEUDO_MAP_FD), 0, map);
  add(0, r0, r0, 0, 0);
}

void Assembler::load_stack_address(Register target, int16_t offset) {
  move(target, frame);
  compute(BPF_ADD, target, offset);
}

void Assembler::jump_if(Register left, uint8_t test, Operand right, Label to) {
  jumps_.emplace(code_.size(), to);
  add(BPF_JMP | test | right.kind, left, right.source, 0, right.value);
}

void Assembler::exit_with(int32_t result) {
  move(r0, result);
  add(BPF_JMP | BPF_EXIT, r0, r0, 0, 0);
}

os::Fd Assembler::load_program() {
  for (const auto& [from, to] : jumps_) code_[from].off = places_[to.index] - from - 1;
  return open(BPF_PROG_LOAD, "load the eBPF classifier", [&](bpf_attr& attributes) {
    attributes.prog_type = BPF_PROG_TYPE_SCHED_CLS;
    attributes.insn_cnt = code_.size();
    attributes.insns = address_of(code_.data());
    attributes.license = address_of("Dual BSD/GPL");
    std::string_view("metaroce").copy(attributes.prog_name, sizeof attributes.prog_name - 1);
  });
}

}  // namespace metaroce::server::bpf
