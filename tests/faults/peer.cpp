// usage: fault-peer QP RKEY ADDRESS MORE_QPS
// Connects to that QP and writes to that address until a write fails. It prints its key, its address and the
// numbers of its QPs on a line, and then does as its input says: `system`, `exec`, or anything else to exit.
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <thread>

#include "tools/check-backend/fixture.hpp"

using namespace metaroce::test;

int main(int argc, char** argv) try {
  succeed(argc == 5 ? 0 : EINVAL, "arguments");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Device device;
  const Buffer source(device.pd, 1 << 16), target(device.pd, 1 << 18);
  source.fill();
  const Endpoint endpoint(device);
  endpoint.connect(std::stoul(argv[1]));

  std::cout << target.mr->rkey << ' ' << target.address() << ' ' << endpoint.qp->qp_num;
  std::vector<Owned<ibv_qp>> more;
  for (ibv_qp_init_attr_ex attr = endpoint.init_attr(); more.size() < std::stoul(argv[4]);) {
    std::cout << ' ' << more.emplace_back(ibv_create_qp_ex(device.context, &attr))->qp_num;
  }
  std::cout << '\n' << std::flush;

  const Request request = write(source.sge(source.size())).at(std::stoull(argv[3]), std::stoul(argv[2]));
  std::atomic<unsigned> written = 0;
  std::thread([&] {
    for (endpoint.post(request); endpoint.run(request) == IBV_WC_SUCCESS;) ++written;
  }).detach();

  std::string order;
  std::cin >> order;
  for (int round = 0; order == "system" && round < 5; ++round) {
    shell("true");
    wait_until([&, before = written.load()] { return written > before + 2; }, "writing after `system`");
  }
  if (order == "exec") {
    unsetenv("LD_PRELOAD");
    execlp("sh", "sh", "-c", "echo replaced; read line", nullptr);
  }
  std::exit(0);  // Nothing is destroyed, and the thread goes on writing.
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
