#include "transport/monitor/capture.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <vector>

#include "transport/link/wrapper.hpp"
#include "transport/wire/ip_frame.hpp"

namespace metaroce::monitor {
namespace {

using wire::Bytes;

// pcapng is written in the writer's own byte order.
enum Block : uint32_t { section = 0x0a0d0d0a, interface = 1, packet = 6 };
enum Direction : uint32_t { inbound = 1, outbound = 2 };

struct Option {
  uint16_t code;
  uint16_t length;
};

template <typename... Values>
void put(std::string& out, const Values&... values) {
  (out.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

// A block has its length at both ends. `fill` adds what lies between, up to the end of the options.
void put_block(std::string& out, Block type, const auto& fill) {
  const size_t start = out.size();
  put(out, type, uint32_t{});
  fill();
  put(out, Option{});
  const uint32_t length = out.size() - start + sizeof length;
  put(out, length);
  std::memcpy(&out[start + sizeof type], &length, sizeof length);
}

class CapturingLink final : public link::LinkWrapper {
 public:
  CapturingLink(std::unique_ptr<Link> inner, const OutputFile& file, uint16_t port)
      : LinkWrapper(std::move(inner)), file_(file), port_(port) {
    pending_.reserve(2 * enough);
    frame_.reserve(enough);
  }
  ~CapturingLink() override { save(); }

  // Saved first, so that in a file that processes share an answer follows its question.
  void send(const link::Batch& batch) override {
    wire::Route route = batch.route;
    route.entropy = source_port(route);
    batch.for_each([&](Bytes each) { record(outbound, route, each); });
    save();
    LinkWrapper::send(batch);
  }

  std::span<const link::Batch> receive() override {
    const auto batches = LinkWrapper::receive();
    for (link::Batch batch : batches) {
      std::swap(batch.route.path.local, batch.route.path.remote);
      batch.for_each([&](Bytes each) { record(inbound, batch.route, each); });
    }
    save();
    return batches;
  }

 private:
  static constexpr size_t enough = 128 << 10;

  // `route.path.local` is the source.
  void make_frame(const wire::Route& route, Bytes payload) {
    const bool is_udp = framing() == wire::Framing::udp;
    const size_t start = is_udp ? wire::udp_headers_size(route.path.remote) : wire::header_size(framing());
    frame_.assign(start + payload.size(), std::byte{0});
    wire::copy(payload, &frame_[start]);
    if (is_udp) return wire::write_udp_headers(frame_, route, port_, wire::Checksums::both);
    wire::write_frame_header(framing(), route, frame_.data());
  }

  void record(Direction direction, const wire::Route& route, Bytes payload) {
    if (has_failed_) return;
    const uint64_t now =
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    make_frame(route, payload);
    const uint32_t size = frame_.size();
    put_block(pending_, packet, [&] {
      put(pending_, uint32_t{0}, static_cast<uint32_t>(now >> 32), static_cast<uint32_t>(now), size, size);
      pending_.append(reinterpret_cast<const char*>(frame_.data()), size);
      pending_.append(-size % 4, '\0');
      put(pending_, Option{2, sizeof direction}, direction);
    });
    if (pending_.size() >= enough) save();
  }

  // After a failure the file is merely cut short; more would make it corrupt.
  void save() {
    if (!pending_.empty()) has_failed_ = !file_.write(pending_);
    pending_.clear();
  }

  const OutputFile& file_;
  const uint16_t port_;
  std::vector<std::byte> frame_;
  std::string pending_;
  bool has_failed_ = false;
};

}  // namespace

OutputFile open_capture(const std::string& name) {
  constexpr uint32_t byte_order_mark = 0x1a2b3c4d;
  constexpr uint16_t ethernet = 1;
  constexpr std::array<uint8_t, 4> nanoseconds{9};
  std::string header;
  put_block(header, section, [&] { put(header, byte_order_mark, uint16_t{1}, uint16_t{0}, int64_t{-1}); });
  put_block(header, interface,
            [&] { put(header, ethernet, uint16_t{}, uint32_t{}, Option{9, 1}, nanoseconds); });
  return {"capture", name, header};
}

std::unique_ptr<link::Link> with_capture(std::unique_ptr<link::Link> link, const OutputFile& file,
                                         uint16_t port) {
  return std::make_unique<CapturingLink>(std::move(link), file, port);
}

}  // namespace metaroce::monitor
