// check-agent [NAME=VALUE]...: the hands of `metaroce check` on the device under test.
//
// Each line of its input asks for one verb, and is answered by "ok NAME=VALUE..." or "error ERRNO". Its
// arguments become its environment, which a remote shell would not have carried.
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "device.hpp"

namespace {

using namespace metaroce::agent;

std::string answer(Device& device, const std::string& line) {
  static const std::map<std::string, Reply (Device::*)(const Request&)> verbs = {
      {"open", &Device::open},
      {"find_gid", &Device::find_gid},
      {"clear", &Device::clear},
      {"alloc_pd", &Device::alloc_pd},
      {"reg_mr", &Device::reg_mr},
      {"alloc_mw", &Device::alloc_mw},
      {"create_cq", &Device::create_cq},
      {"create_srq", &Device::create_srq},
      {"create_qp", &Device::create_qp},
      {"modify_qp", &Device::modify_qp},
      {"query_qp", &Device::query_qp},
      {"store", &Device::store},
      {"load", &Device::load},
      {"post_send", &Device::post_send},
      {"post_recv", &Device::post_recv},
      {"poll_cq", &Device::poll_cq},
      {"poll_event", &Device::poll_event},
  };
  try {
    const Request request(line);
    return "ok" + (device.*verbs.at(request.verb))(request).text;
  } catch (const Refusal& refusal) {
    return "error " + std::to_string(refusal.error);
  } catch (const std::logic_error&) {  // No such verb or object, or not a number.
    return "error " + std::to_string(EBADMSG);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  for (char* argument : std::span(argv, argc).subspan(1)) {
    if (std::strchr(argument, '=') == nullptr || putenv(argument) != 0) {
      std::cerr << "usage: check-agent [NAME=VALUE]...\nIt is started by `metaroce check --agent`.\n";
      return 2;
    }
  }
  Device device;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << answer(device, line) << '\n' << std::flush;
} catch (const std::exception& error) {
  std::cerr << "check-agent: " << error.what() << '\n';
  return 1;
}
