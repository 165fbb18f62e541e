// As much of eBPF as the classifier needs. It is assembled here, so that building needs no BPF compiler.
#pragma once

#include <linux/bpf.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "transport/os/fd.hpp"

namespace metaroce::server::bpf {

// All that can fail here throws os::Error.
os::Fd create_map(const char* name, bpf_map_type type, size_t key_size, size_t value_size, size_t capacity);
// By their names.
std::map<std::string, os::Fd> maps_of_program(uint32_t id);

// False: there is no such key.
bool on_element(bpf_cmd command, int map, const void* key, const void* value);

template <class Key, class Value>
class Map {
 public:
  explicit Map(os::Fd fd) : fd_(std::move(fd)) {}

  int descriptor() const { return fd_.get(); }
  std::optional<Value> find(const Key& key) const {
    Value value{};
    return on_element(BPF_MAP_LOOKUP_ELEM, fd_.get(), &key, &value) ? std::optional(value) : std::nullopt;
  }
  void set(const Key& key, const Value& value) { on_element(BPF_MAP_UPDATE_ELEM, fd_.get(), &key, &value); }
  void erase(const Key& key) { on_element(BPF_MAP_DELETE_ELEM, fd_.get(), &key, nullptr); }
  std::vector<Key> keys() const {
    std::vector<Key> all;
    for (Key next{}; on_element(BPF_MAP_GET_NEXT_KEY, fd_.get(), all.empty() ? nullptr : &all.back(), &next);)
      all.push_back(next);
    return all;
  }

 private:
  os::Fd fd_;
};

// A call takes r1 to r5, spoils them, and returns r0.
enum Register : uint8_t { r0, r1, r2, r3, r4, r5, r6, r7, r8, r9, frame };

class Assembler {
 public:
  struct Label {
    size_t index;
  };
  // A register or a number.
  struct Operand {
    Operand(Register source) : kind(BPF_X), source(source) {}
    Operand(int32_t value) : kind(BPF_K), value(value) {}

    uint8_t kind;
    Register source = r0;
    int32_t value = 0;
  };

  Label label();
  void place(Label label) { places_[label.index] = code_.size(); }

  void compute(uint8_t operation, Register target, Operand operand);
  void move(Register target, Operand operand) { compute(BPF_MOV, target, operand); }
  void from_big_endian(Register target) { add(BPF_ALU | BPF_END | BPF_TO_BE, target, r0, 0, 32); }
  // `size` is BPF_B, BPF_H or BPF_W.
  void load(uint8_t size, Register target, Register base, int16_t offset);
  void store(uint8_t size, Register base, int16_t offset, Operand operand);
  void load_map(Register target, int map);
  void load_stack_address(Register target, int16_t offset);
  void jump(Label to) { jump_if(r0, BPF_JA, 0, to); }
  void jump_if(Register left, uint8_t test, Operand right, Label to);
  void call(bpf_func_id function) { add(BPF_JMP | BPF_CALL, r0, r0, 0, function); }
  void exit_with(int32_t result);

  // Has the kernel verify it, as a classifier of tc.
  os::Fd load_program();

 private:
  void add(uint8_t code, Register target, Register source, int16_t offset, int32_t value);

  std::vector<bpf_insn> code_;
  std::vector<size_t> places_;
  std::map<size_t, Label> jumps_;
};

}  // namespace metaroce::server::bpf
