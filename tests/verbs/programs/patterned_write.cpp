// usage: patterned-write source|target LOCAL_ADDRESS REMOTE_ADDRESS MEBIBYTES
// The source writes a pattern into the target, which checks every byte. Each prints one line that the
// other must be given on its standard input, and runs until that input ends.
#include <iostream>

#include "tools/check-backend/fixture.hpp"

using namespace metaroce::test;

int main(int argc, char** argv) try {
  succeed(argc == 5 ? 0 : EINVAL, "arguments");
  constexpr size_t piece = 1 << 20;
  const bool source = argv[1] == std::string("source");
  const size_t pieces = std::stoul(argv[4]);

  const Device device;
  const Buffer buffer(device.pd, pieces * piece);
  const Endpoint endpoint(device, {.cap = {static_cast<uint32_t>(pieces) + 1, 1, 1, 1},
                                   .address = argv[2],
                                   .peer_address = argv[3],
                                   .mtu = device.port().active_mtu});
  if (source) buffer.fill();
  std::cout << endpoint.qp->qp_num << ' ' << buffer.mr->rkey << ' ' << buffer.address() << '\n' << std::flush;
  uint32_t peer = 0, rkey = 0;
  uint64_t address = 0;
  succeed(std::cin >> peer >> rkey >> address ? 0 : EINVAL, "reading the peer's line");
  endpoint.connect(peer);

  if (source) {
    for (size_t start = 0; start < buffer.size(); start += piece) {
      endpoint.post(write(buffer.sge(piece, start)).at(address + start, rkey));
    }
    endpoint.post(Request(IBV_WR_SEND));
    for (size_t request = 0; request <= pieces; ++request) endpoint.done();
    std::cout << "written\n" << std::flush;
  } else {
    const Pages expected(buffer.size());
    expected.fill();
    endpoint.receive();
    endpoint.done();
    succeed(buffer.matches(expected, buffer.size()) ? 0 : EIO, "comparing");
    std::cout << buffer.size() << " bytes are right\n" << std::flush;
  }
  // Our acks may be lost, so the peer may still need us.
  while (std::cin.get() != EOF) {
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
