#include "kernel-abi/tree.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "kernel-abi/entries.hpp"
#include "transport/monitor/report.hpp"
#include "transport/netdev/port_speed.hpp"

namespace metaroce::kernel_abi {
namespace {

using Kind = Node::Kind;

// Is told the whole tree, leaf by leaf, and keeps what lies at one path.
class Finder {
 public:
  explicit Finder(std::string_view path) : wanted_(path) {}

  // Whether anything in `folder` could matter.
  bool enter(const std::string& folder) {
    add(folder, Kind::folder);
    return wanted_.starts_with(folder);
  }

  bool is_inside(const std::string& folder) const { return wanted_.starts_with(folder + '/'); }

  bool is_at(const std::string& path) const { return wanted_ == path; }

  void file(const std::string& path, const std::string& line) { add(path, Kind::file, line + '\n'); }

  void add(std::string_view path, Kind kind, const std::string& text = {}) {
    if (!path.starts_with(wanted_)) return;
    path.remove_prefix(wanted_.size());
    if (!path.empty() && path[0] != '/') return;
    if (!found) found = path.empty() ? Node{kind, text} : Node{};
    if (path.empty()) return;
    const size_t end = path.find('/', 1);
    const std::string name(path.substr(1, end - 1));
    if (std::ranges::count(found->children, name, &Node::Child::name) > 0) return;
    found->children.push_back({name, end == std::string_view::npos ? kind : Kind::folder});
  }

  std::optional<Node> found;

 private:
  std::string_view wanted_;
};

// As in "fe80:0000:0000:0001".
std::string in_groups(std::span<const uint8_t> bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i > 0 && i % 2 == 0) text += ':';
    text += {digits[bytes[i] >> 4], digits[bytes[i] & 15]};
  }
  return text;
}

// Asking a driver for its speed can be slow, so it is done only when the file is read.
std::string rate_of(const Device& device) {
  const auto interfaces = netdev::list_interfaces(netdev::Speeds::ask);
  const auto found = std::ranges::find(interfaces, device.interface.index, &netdev::Interface::index);
  return netdev::port_speed(found != interfaces.end() ? *found : device.interface, device.planes).text;
}

// The PCI function of the interface, or of the first NIC beneath it. For a virtual one, its own folder.
std::filesystem::path parent_of(const Device& device) {
  const std::filesystem::path net = "/sys/class/net";
  const auto interfaces = netdev::list_interfaces(netdev::Speeds::skip);
  std::vector<const netdev::Interface*> carriers = netdev::nics_of(device.interface, interfaces);
  carriers.insert(carriers.begin(), &device.interface);
  for (const netdev::Interface* each : carriers) {
    std::error_code absent;
    // A virtio NIC is a child of its PCI function.
    for (auto path = canonical(net / each->name / "device", absent); path.has_relative_path();
         path = path.parent_path()) {
      if (read_symlink(path / "subsystem", absent).filename() == "pci") return path;
    }
  }
  return net / device.interface.name;
}

// Only what tells its place in the machine. By its PCI IDs, libibverbs would give it to the NIC's own
// provider.
void describe_parent(Finder& tree, const std::string& folder, const Device& device) {
  if (!tree.enter(folder)) return;
  const std::filesystem::path parent = parent_of(device);
  if (tree.is_at(folder)) tree.found->link = parent;
  for (const std::string name : {"numa_node", "local_cpus", "local_cpulist", "max_link_speed",
                                 "max_link_width", "current_link_speed", "current_link_width"}) {
    std::string line = name == "numa_node" ? "-1" : "";
    std::getline(std::ifstream(parent / name), line);
    if (!line.empty()) tree.file(folder + '/' += name, line);
  }
  tree.add(folder + "/net/" + device.interface.name, Kind::folder);
}

void describe_uverbs(Finder& tree, const std::string& folder, const Device& device) {
  tree.file(folder + "/ibdev", device.name());
  tree.file(folder + "/abi_version", "1");
  // With no device number, libibverbs neither compares it nor waits for udev.
  tree.file(folder + "/dev", "0:0");
}

void describe_port(Finder& tree, const std::string& port, const Device& device) {
  if (!tree.enter(port)) return;
  const netdev::Interface& interface = device.interface;
  tree.file(port + "/state", interface.carrier ? "4: ACTIVE" : "1: DOWN");
  tree.file(port + "/phys_state", interface.carrier ? "5: LinkUp"
                                  : interface.up    ? "2: Polling"
                                                    : "3: Disabled");
  tree.file(port + "/link_layer", "Ethernet");
  tree.file(port + "/rate", tree.is_at(port + "/rate") ? rate_of(device) : "");
  tree.file(port + "/cap_mask", "0x04010000");  // A connection manager, and GIDs that are IP addresses.
  for (const char* name : {"/lid", "/sm_lid"}) tree.file(port + name, "0x0");
  for (const char* name : {"/lid_mask_count", "/sm_sl"}) tree.file(port + name, "0");
  tree.add(port + "/net/" + interface.name, Kind::folder);
  tree.file(port + "/pkeys/0", "0xffff");
  for (size_t i = 0; i < device.gids.size(); ++i) {
    const auto in = [&](const char* folder) { return port + folder + std::to_string(i); };
    tree.file(in("/gids/"), in_groups(device.gids[i].bytes));
    tree.file(in("/gid_attrs/types/"), "RoCE v2");  // The only type whose GIDs are IP addresses.
    tree.file(in("/gid_attrs/ndevs/"), device.gids[i].is_unspecified() ? "" : interface.name);
  }
}

// Only the one that is asked for is read.
void describe_backend_counters(Finder& tree, const std::string& port, const Device& device) {
  const metaroce_shim_ops& ops = device.backend.ops;
  if (ops.list_counters == nullptr) return;
  const shim::Binding binding = device.binding();
  const metaroce_shim_device asked = binding.device();
  std::vector<std::string> names;
  const auto add = [](void* list, const char* name) {
    static_cast<decltype(names)*>(list)->emplace_back(name);
  };
  ops.list_counters(&asked, add, &names);
  for (const std::string& name : names) {
    const std::string path = port + (name.starts_with("port_") ? "/counters/" : "/hw_counters/") += name;
    uint64_t value = 0;
    if (tree.is_at(path) && ops.read_counter(&asked, name.c_str(), &value) != 0) continue;
    tree.file(path, std::to_string(value));
  }
}

void describe_counters(Finder& tree, const std::string& port, const Device& device, CountersOf counters_of) {
  const std::string standard = port + "/counters";
  const std::string own = port + "/hw_counters";
  if (!tree.enter(standard) && !tree.enter(own)) return;
  if (!device.backend.is_built_in()) return describe_backend_counters(tree, port, device);
  const bool is_read = tree.is_inside(standard) || tree.is_inside(own);
  const core::Counters counters = is_read ? counters_of(device.interface.name) : core::Counters();
  // InfiniBand counts data in words of four bytes.
  tree.file(standard + "/port_xmit_data", std::to_string(counters.bytes_sent / 4));
  tree.file(standard + "/port_rcv_data", std::to_string(counters.bytes_received / 4));
  tree.file(standard + "/port_xmit_packets", std::to_string(counters.data_sent + counters.datagrams_sent));
  tree.file(standard + "/port_rcv_packets",
            std::to_string(counters.data_received + counters.datagrams_received));
  for (const auto& each : monitor::transport_counters) {
    tree.file(own + '/' + each.name, std::to_string(counters.*each.member));
  }
}

void describe(Finder& tree, const Device& device, CountersOf counters_of) {
  const std::string uverbs = "/uverbs" + std::to_string(device.number());
  tree.add(device_nodes + uverbs, Kind::uverbs);
  describe_uverbs(tree, verbs_class + uverbs, device);

  const std::string root = device_class + ('/' + device.name());
  if (!tree.enter(root)) return;
  tree.file(root + "/node_type", "1: CA");
  tree.file(root + "/node_guid", in_groups(device.guid));
  tree.file(root + "/sys_image_guid", in_groups(device.guid));
  tree.file(root + "/node_desc", "MetaRoCE on " + device.interface.name);
  tree.file(root + "/backend", device.binding().text());
  tree.file(root + "/hca_type", "MetaRoCE");
  describe_parent(tree, root + "/device", device);
  describe_uverbs(tree, root + "/device/infiniband_verbs" + uverbs, device);
  describe_port(tree, root + "/ports/1", device);
  describe_counters(tree, root + "/ports/1", device, counters_of);
}

}  // namespace

std::optional<Node> find_node(std::span<const Device> devices, const std::string& path,
                              CountersOf counters_of) {
  Finder tree(path);
  tree.add(device_class, Kind::folder);
  for (const Device& device : devices) describe(tree, device, counters_of);
  tree.file(verbs_class + std::string("/abi_version"), "6");
  tree.add(device_nodes + std::string("/rdma_cm"), Kind::rdma_cm);
  return std::move(tree.found);
}

}  // namespace metaroce::kernel_abi
