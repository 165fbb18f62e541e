#include "transport/monitor/capture.hpp"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include <array>
#include <chrono>
#include <cstring>

#include "transport/link/wrapper.hpp"

namespace metaroce::monitor {
namespace {

using Bytes = std::span<const std::byte>;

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

// The Internet checksum of `bytes` and of what is already in `sum`. It works in either byte order.
uint16_t checksum(std::string_view bytes, uint64_t sum = 0) {
  uint32_t word = 0;
  for (; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    sum += word;
  }
  word = 0;
  std::memcpy(&word, bytes.data(), bytes.size());
  // The remainder is the sum with its carries brought round, and this way the result is never 0.
  return 0xffff - (sum + word) % 0xffff;
}

// `route.path.local` is the source.
void put_frame(std::string& out, const wire::Route& route, uint16_t port, Bytes payload) {
  const auto& [source, destination, unused] = route.path;
  const uint8_t traffic_class = route.dscp << 2 | static_cast<uint8_t>(route.ecn);
  const uint16_t length = sizeof(udphdr) + payload.size();
  put(out, ether_header{.ether_type = htons(destination.is_v4() ? ETHERTYPE_IP : ETHERTYPE_IPV6)});
  if (destination.is_v4()) {
    iphdr ip{};
    ip.version = IPVERSION;
    ip.ihl = sizeof ip / 4;
    ip.tos = traffic_class;
    ip.tot_len = htons(sizeof ip + length);
    ip.frag_off = htons(IP_DF);
    ip.ttl = IPDEFTTL;
    ip.protocol = IPPROTO_UDP;
    std::memcpy(&ip.saddr, &source.bytes[12], sizeof ip.saddr);
    std::memcpy(&ip.daddr, &destination.bytes[12], sizeof ip.daddr);
    ip.check = checksum({reinterpret_cast<const char*>(&ip), sizeof ip});
    put(out, ip);
  } else {
    put(out, htonl(6U << 28 | traffic_class << 20), htons(length), uint8_t{IPPROTO_UDP}, uint8_t{IPDEFTTL},
        source, destination);
  }
  // Both IP headers end in the two addresses, which the UDP checksum covers.
  const size_t udp = out.size();
  const size_t addresses = udp - 2 * (destination.is_v4() ? sizeof(in_addr) : sizeof(in6_addr));
  put(out, htons(route.entropy), htons(port), htons(length), uint16_t{});
  out.append(reinterpret_cast<const char*>(payload.data()), payload.size());
  const uint16_t sum = checksum(std::string_view(out).substr(addresses), htons(IPPROTO_UDP) + htons(length));
  std::memcpy(&out[udp + offsetof(udphdr, check)], &sum, sizeof sum);
}

class CapturingLink final : public link::LinkWrapper {
 public:
  CapturingLink(std::unique_ptr<Link> inner, const OutputFile& file, uint16_t port)
      : LinkWrapper(std::move(inner)), file_(file), port_(port) {
    pending_.reserve(2 * enough);
  }
  ~CapturingLink() override { save(); }

  std::span<std::byte> reserve(const wire::Route& route, size_t size) override {
    route_ = route;
    return packet_ = LinkWrapper::reserve(route, size);
  }

  void commit() override {
    route_.entropy = source_port(route_.entropy);
    record(outbound, route_, packet_);
    LinkWrapper::commit();
  }

  // Saved first, so that in a file that processes share an answer follows its question.
  void flush() override {
    save();
    LinkWrapper::flush();
  }

  std::span<const link::Batch> receive() override {
    const auto batches = LinkWrapper::receive();
    for (link::Batch batch : batches) {
      std::swap(batch.route.path.local, batch.route.path.remote);
      for (size_t at = 0; at < batch.bytes.size(); at += batch.stride) {
        record(inbound, batch.route,
               batch.bytes.subspan(at, std::min(batch.stride, batch.bytes.size() - at)));
      }
    }
    save();
    return batches;
  }

 private:
  static constexpr size_t enough = 128 << 10;

  void record(Direction direction, const wire::Route& route, Bytes payload) {
    if (has_failed_) return;
    const uint64_t now =
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    const size_t ip_size = route.path.remote.is_v4() ? sizeof(iphdr) : sizeof(ip6_hdr);
    const uint32_t size = sizeof(ether_header) + ip_size + sizeof(udphdr) + payload.size();
    put_block(pending_, packet, [&] {
      put(pending_, uint32_t{0}, static_cast<uint32_t>(now >> 32), static_cast<uint32_t>(now), size, size);
      put_frame(pending_, route, port_, payload);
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
  wire::Route route_;
  std::span<std::byte> packet_;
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
