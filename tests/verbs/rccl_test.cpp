// What RCCL's verbs transport does or assumes and NCCL's does not. RCCL itself cannot start without a GPU.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <set>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

constexpr int requests = 256;

Shape rccl_shape(unsigned access = IBV_ACCESS_REMOTE_WRITE) {
  return {.cap = {2 * requests, requests, 1, 1, 0}, .cq_depth = 3 * requests, .access = access, .psn = 0};
}

std::string resolve(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  REQUIRE(realpath(path.c_str(), resolved.data()) != nullptr);
  return resolved.data();
}

}  // namespace

TEST_CASE("One CQ takes every completion of a QP's two full queues", "[rccl]") {
  const Rig rig(rccl_shape());
  for (int i = 0; i < requests; ++i) rig.requester.receive();
  for (int i = 0; i < 2 * requests; ++i) rig.requester.post(write(rig.local.sge(64)).at(rig.remote));
  for (int i = 0; i < requests; ++i) rig.responder.post(Request(IBV_WR_RDMA_WRITE_WITH_IMM).immediate(i));
  for (int i = 0; i < requests; ++i) rig.responder.done();
  int receives = 0;
  for (int i = 0; i < 3 * requests; ++i) receives += rig.requester.done().opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  CHECK(receives == requests);
}

TEST_CASE("A flush is an unsignalled write and a read of it, on a QP connected to itself", "[rccl]") {
  const Device device;
  const Endpoint self(device,
                      rccl_shape(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE));
  self.connect(self.qp->qp_num);
  const Buffer host(device.pd, 1, IBV_ACCESS_LOCAL_WRITE);
  const Buffer target(device.pd, 1);
  // More than the send queue holds, so each read must also free the write's place.
  for (int i = 0; i < 2 * requests; ++i) {
    const uint8_t value = host[0] = i + 1;
    self.post(write(host.sge(1)).at(target).flags(0));
    REQUIRE(self.run(read(host.sge(1)).at(target)) == IBV_WC_SUCCESS);
    REQUIRE((host[0] == value && target[0] == value));
  }
}

TEST_CASE("GPU memory is refused, and the device works on", "[rccl]") {
  const Rig rig(rccl_shape());
  const Pages gpu(4096);
  REQUIRE(mprotect(gpu.data(), gpu.size(), PROT_NONE) == 0);
  CHECK(refusal(ibv_reg_mr_iova2(rig.pd, gpu.data(), gpu.size(), gpu.address(),
                                 all_access | IBV_ACCESS_RELAXED_ORDERING)) == EFAULT);
  // RCCL exports its flush buffer as a real descriptor, and does without the buffer if that is refused.
  const int exported = memfd_create("gpu", MFD_CLOEXEC);
  CHECK(refusal(ibv_reg_dmabuf_mr(rig.pd, 0, sizeof(int), gpu.address(), exported, all_access)) ==
        EOPNOTSUPP);
  close(exported);
  CHECK(rig.requester.run(write(rig.local.sge(8)).at(rig.remote)) == IBV_WC_SUCCESS);
}

TEST_CASE("Each device has a path of its own, with a NUMA node", "[rccl]") {
  std::set<std::string> paths;
  std::set<uint64_t> guids;
  for (const std::string interface : {"eth0", "eth1"}) {
    // RCCL 2.21 crashes on a second device with no path, and merges those alike but for the last 4 letters.
    const std::string path = resolve("/sys/class/infiniband/metaroce_" + interface + "/device");
    paths.insert(path.substr(0, path.size() - 4));
    guids.insert(Device(interface).limits.sys_image_guid);
    int node = 0;
    std::ifstream(path + "/numa_node") >> node;
    CHECK(node == -1);
  }
  CHECK(paths.size() == 2);
  CHECK(guids.size() == 2);
}

}  // namespace metaroce::test
