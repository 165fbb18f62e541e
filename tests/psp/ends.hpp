// Two ends with PSP, on a virtual clock, whose packets the caller carries.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "transport/engine/port.hpp"
#include "transport/psp/psp.hpp"

namespace metaroce::psp::test {

using Packet = std::vector<std::byte>;

class KeyFile {
 public:
  KeyFile() {
    folder_ = mkdtemp((std::filesystem::temp_directory_path() / "keys-XXXXXX").string().data());
    create_key_file(path());
  }
  KeyFile(const KeyFile&) = delete;
  ~KeyFile() { std::filesystem::remove_all(folder_); }

  std::string path() const { return folder_ + "/cluster.key"; }
  void copy(const KeyFile& other) const {
    copy_file(std::filesystem::path(other.path()), path(), std::filesystem::copy_options::overwrite_existing);
  }

 private:
  std::string folder_;
};

struct End final : link::Transmitter {
  End(const KeyFile& keys, unsigned own_slot)
      : slot(own_slot), psp({keys.path(), slot, std::chrono::seconds(10)}) {
    psp.on_mismatch = [this](const wire::Address&, protection::Mismatch what) { mismatch = what; };
  }

  link::Buffer take(const link::Destination& /*to*/, size_t /*stride*/) override { return {buffer}; }
  void send(const link::Batch& batch) override {
    batch.for_each([&](wire::Bytes packet) { sent.emplace_back(packet.begin(), packet.end()); });
  }

  void post(const End& to, const std::string& text) {
    std::ranges::copy(std::as_bytes(std::span(text)),
                      port.reserve({}, to.slot << 16, text.size(), false).packet.begin());
    port.commit();
    port.flush();
  }
  void receive(wire::Bytes packet) {
    for (const wire::Bytes clear : psp.open({{}, packet, packet.size()}, counters))
      received.emplace_back(reinterpret_cast<const char*>(clear.data()), clear.size());
  }
  void serve(core::Time now) {
    psp.refresh(now);
    port.serve_protection(now, counters);
    port.flush();
  }

  unsigned slot;
  Psp psp;
  engine::Port port{*this, psp};
  core::Counters counters;
  std::optional<protection::Mismatch> mismatch;
  Packet buffer = Packet(65536);
  std::vector<Packet> sent;
  std::vector<std::string> received;
};

}  // namespace metaroce::psp::test
