// The program's side of a tag: its memory, and what it has been told.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "transport/core/memory.hpp"

namespace metaroce::sim {

// Registered memory. Every region starts at the same address, so only its key tells it from the others.
struct Region {
  static constexpr uint64_t address = 0x7000'0000'0000;

  uint32_t key = 0;
  std::vector<std::byte> bytes;
  uint8_t rights = UINT8_MAX;  // One bit for each core::Access.
  bool is_mapped = true;
  bool is_relaxed = false;
  uint64_t stored = 0;  // Bytes that the core has written here.
  // Called after each of those writes, with its range.
  std::function<void(size_t offset, size_t size)> on_store;

  void forbid(core::Access access) { rights &= ~(1U << static_cast<unsigned>(access)); }
  core::Segment segment() const { return {address, static_cast<uint32_t>(bytes.size()), key}; }
};

// A protection domain. It throws std::logic_error if the core strays from what `find` gave it.
class Regions {
 public:
  Region& add(size_t size);
  std::byte* find(uint32_t key, uint64_t address, uint64_t length, core::Access access);
  bool copy(std::byte* to, const std::byte* from, size_t size);
  bool invalidate(uint32_t key);
  bool is_relaxed(uint32_t key) { return region_of(key) != nullptr && region_of(key)->is_relaxed; }

 private:
  Region* region_of(uint32_t key) {
    return key != 0 && key <= regions_.size() ? &regions_[key - 1] : nullptr;
  }

  std::deque<Region> regions_;
  Region* found_ = nullptr;  // The latest answer of `find`.
  std::span<std::byte> granted_;
  bool is_writable_ = false;
};

class Program : public core::TagHost {
 public:
  explicit Program(Regions& regions) : regions_(regions) {}
  virtual ~Program() = default;

  std::vector<core::Completion> completions;
  std::vector<core::Failure> failures;
  std::deque<core::ReceiveWork>* shared_receives = nullptr;

  std::byte* find(uint32_t key, uint64_t address, uint64_t length, core::Access access) override {
    return regions_.find(key, address, length, access);
  }
  bool copy(std::byte* to, const std::byte* from, size_t size) override {
    return regions_.copy(to, from, size);
  }
  bool copy_rising(std::byte* to, const std::byte* from, size_t size) override {
    return copy(to, from, size);
  }
  std::optional<uint64_t> atomic(core::Operation operation, std::byte* target, uint64_t operand,
                                 uint64_t compare) override;
  bool bind(const core::Binding&) override { return true; }
  bool invalidate(uint32_t key) override { return regions_.invalidate(key); }
  bool is_relaxed(uint32_t key) override { return regions_.is_relaxed(key); }
  void complete(const core::Completion& completion) override { completions.push_back(completion); }
  void failed(core::Failure failure) override { failures.push_back(failure); }
  bool draw(core::ReceiveWork& work, uint32_t needed) override;

 private:
  Regions& regions_;
};

// For runs that are only timed: any key is good, memory reads as zeros, and what is written is lost.
class BlankProgram final : public core::TagHost {
 public:
  std::function<void(const core::Completion&)> on_completion;
  bool has_relaxed_memory = true;

  std::byte* find(uint32_t key, uint64_t address, uint64_t length, core::Access access) override;
  bool copy(std::byte* to, const std::byte* from, size_t size) override;
  bool copy_rising(std::byte* to, const std::byte* from, size_t size) override {
    return copy(to, from, size);
  }
  std::optional<uint64_t> atomic(core::Operation, std::byte*, uint64_t, uint64_t) override { return 0; }
  bool bind(const core::Binding&) override { return true; }
  bool invalidate(uint32_t) override { return true; }
  bool is_relaxed(uint32_t) override { return has_relaxed_memory; }
  void complete(const core::Completion& completion) override { on_completion(completion); }
  void failed(core::Failure) override {}
  bool draw(core::ReceiveWork&, uint32_t) override { return false; }
};

}  // namespace metaroce::sim
