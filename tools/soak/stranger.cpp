#include "tools/soak/stranger.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "tools/lab/verbs.hpp"
#include "transport/metaroce/wire/codec.hpp"
#include "transport/protection/mcrc.hpp"

namespace metaroce::soak {

void send_as_stranger(std::istream& contacts) {
  constexpr uint32_t length = 256;
  lab::Contact receiver, peer;
  wire::Data data{.meth = {.ack_request = true}, .reth = {.length = length}};
  if (!(contacts >> receiver >> data.reth.address >> data.reth.key >> peer)) {
    throw std::runtime_error("the contacts are cut short");
  }
  data.meth.msn = {static_cast<uint16_t>(peer.psn)};
  std::vector<std::byte> packet(wire::packet_size(wire::Opcode::write, length));
  const wire::Base base{wire::Opcode::write, 0, receiver.qp, peer.qp};
  std::ranges::fill(wire::write_headers(packet, base, data, length), std::byte{0xEE});
  packet.resize(packet.size() + protection::mcrc_size);
  protection::seal(packet);

  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(2766)};
  std::memcpy(&address.sin_addr, &receiver.gid.raw[12], sizeof address.sin_addr);
  const int sender = lab::checked(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  // It fails while the plane is down.
  sendto(sender, packet.data(), packet.size(), 0, reinterpret_cast<sockaddr*>(&address), sizeof address);
  close(sender);
}

}  // namespace metaroce::soak
