// usage: gloo-collectives DEVICE FOLDER RANK RANKS JOB...
// An ordinary Gloo program. DEVICE is a verbs device, or tcp:INTERFACE. The ranks meet in FOLDER, which must
// start empty. exercise.hpp describes the jobs.
#include <gloo/allgather_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/broadcast_one_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>
#include <gloo/transport/tcp/device.h>

#include <cstdio>
#include <cstdlib>

#include "tools/bench/collectives/exercise.hpp"

namespace {

using namespace metaroce::collectives;
using Context = std::shared_ptr<gloo::Context>;

std::shared_ptr<gloo::transport::Device> open_device(const std::string& name) {
  if (!name.starts_with("tcp:")) return gloo::transport::ibverbs::CreateDevice({name, 1, 0});
  gloo::transport::tcp::attr attributes;
  attributes.iface = name.substr(4);
  return gloo::transport::tcp::CreateDevice(attributes);
}

std::shared_ptr<gloo::Algorithm> make_algorithm(const Context& context, Operation operation, Words in,
                                                Words out) {
  const std::vector<uint32_t*> in_place{out.data()};
  switch (operation) {
    case Operation::allreduce:
      return std::make_shared<gloo::AllreduceRingChunked<uint32_t>>(context, in_place, out.size());
    case Operation::allgather:
      return std::make_shared<gloo::AllgatherRing<uint32_t>>(context, std::vector<const uint32_t*>{in.data()},
                                                             out.data(), in.size());
    case Operation::broadcast:
      return std::make_shared<gloo::BroadcastOneToAll<uint32_t>>(context, in_place, out.size(),
                                                                 context->size - 1);
    default:
      throw std::invalid_argument("Gloo has no all-to-all over verbs");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5) throw std::invalid_argument("usage: gloo-collectives DEVICE FOLDER RANK RANKS JOB...");
  auto device = open_device(argv[1]);
  gloo::rendezvous::FileStore store(argv[2]);
  const auto context = std::make_shared<gloo::rendezvous::Context>(std::stoi(argv[3]), std::stoi(argv[4]));
  context->setTimeout(std::chrono::minutes(2));
  context->connectFullMesh(store, device);

  // An algorithm returns before its last small write is acknowledged, and aborts if it is destroyed then. So
  // none is, and no rank leaves until all have finished.
  static auto& algorithms = *new std::vector<std::shared_ptr<gloo::Algorithm>>;
  const auto prepare = [&](Operation operation, Words in, Words out) -> Collective {
    algorithms.push_back(make_algorithm(context, operation, in, out));
    return [algorithm = algorithms.back()] { algorithm->run(); };
  };
  exercise({context->rank, context->size, prepare}, {argv + 5, argv + argc});
  store.set("finished " + std::to_string(context->rank), {'y'});
  for (int rank = 0; rank < context->size; ++rank) {
    store.wait({"finished " + std::to_string(rank)}, context->getTimeout());
  }
  std::exit(0);
} catch (const std::exception& error) {
  std::fprintf(stderr, "gloo-collectives: %s\n", error.what());
  return 1;
}
