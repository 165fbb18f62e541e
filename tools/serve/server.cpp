#include "tools/serve/server.hpp"

#include <algorithm>

#include "tools/serve/ingress_filter.hpp"
#include "transport/link/udp/steering.hpp"
#include "transport/os/system.hpp"
#include "transport/os/unix_socket.hpp"

namespace metaroce::server {
namespace {

using link::Broker;
using link::loopback_index;

// A client that is turned away asks again.
constexpr size_t most_clients = 256, most_clients_of_user = 32;

os::Fd listen_for_clients(uint16_t port) {
  os::Fd listener = os::listen_at(Broker::name(port), SOCK_SEQPACKET);
  if (listener) return listener;
  if (errno != EADDRINUSE) throw os::system_error("open the Unix socket @" + Broker::name(port));
  throw os::Error(EADDRINUSE, "UDP port " + std::to_string(port) +
                                  " is served already in this network namespace (`ss -xlp` shows by whom)");
}

// The kernel joins packets into batches only for a port whose socket asks for that.
os::Fd take_port(uint16_t port) {
  os::Fd socket = link::open_udp_socket();
  if (!socket) throw os::system_error("open a UDP socket");
  link::prepare_to_receive(socket.get());
  os::set_option(socket.get(), SOL_SOCKET, SO_REUSEPORT, 0);
  if (link::bind_port(socket.get(), port)) return socket;
  const std::string number = std::to_string(port);
  if (errno != EADDRINUSE) throw os::system_error("bind UDP port " + number);
  throw os::Error(EADDRINUSE, "UDP port " + number +
                                  " is held by programs that began without the service; end them (`ss -ulpn "
                                  "sport = " +
                                  number + "` names them)");
}

}  // namespace

Server::Server(uint16_t port, unsigned share)
    : port_(port),
      listener_(listen_for_clients(port)),
      socket_(take_port(port)),
      tables_(Tables::open(IngressFilter{loopback_index, port}.program())),
      classifier_(load_classifier(tables_, port)),
      slots_(tables_, port, share),
      receiver_({own_slot, socket_.get()}, port, ingress_, counters_) {
  tables_.sockets.set(own_slot, socket_.get());
  // This is the one by which the next service finds the tables.
  IngressFilter{loopback_index, port}.attach(classifier_.get());
  covered_.insert(loopback_index);
}

std::vector<std::string> Server::cover(const std::vector<netdev::Interface>& interfaces) {
  std::set<wire::Address> addresses;
  for (const netdev::Interface& each : interfaces)
    addresses.insert(each.addresses.begin(), each.addresses.end());
  for (const wire::Address& known : tables_.addresses.keys()) {
    if (!addresses.contains(known)) tables_.addresses.erase(known);
  }
  std::erase_if(covered_, [&](int index) {
    return std::ranges::count(interfaces, index, &netdev::Interface::index) == 0;
  });
  std::vector<std::string> complaints;
  for (const netdev::Interface& each : interfaces) {
    try {
      for (const wire::Address& address : each.addresses) tables_.addresses.set(address, 0);
      if (each.ethernet && covered_.insert(each.index).second)
        IngressFilter{each.index, port_}.attach(classifier_.get());
    } catch (const os::Error& error) {
      complaints.push_back(each.name + ": " + error.what());
    }
  }
  return complaints;
}

void Server::withdraw() {
  if (slots_taken() != 0) return;
  for (const int interface : covered_) IngressFilter{interface, port_}.detach();
}

void Server::add_descriptors(std::vector<pollfd>& polled) const {
  polled.insert(polled.end(), {{listener_.get(), POLLIN}, {socket_.get(), POLLIN}});
  for (const Client& client : clients_) polled.push_back({client.connection.get(), POLLIN});
}

void Server::work() {
  clients_.remove_if([&](const Client& client) { return answer(client); });
  accept();
  for (const link::Batch& batch : receiver_.receive())
    batch.for_each([&](wire::Bytes packet) { hand_on(batch.route, packet); });
}

void Server::accept() {
  os::Fd connection = os::accept_from(listener_.get());
  const auto user = os::peer_user(connection.get());
  if (!user) return;
  Client client{std::move(connection), *user};
  if (answer(client)) return;
  if (static_cast<size_t>(std::ranges::count(clients_, *user, &Client::user)) == most_clients_of_user)
    clients_.erase(std::ranges::find(clients_, *user, &Client::user));
  if (clients_.size() == most_clients) clients_.pop_front();
  clients_.push_back(std::move(client));
}

// False: it has not asked yet.
bool Server::answer(const Client& client) {
  const int connection = client.connection.get();
  Broker::Request request;
  const ssize_t size = recv(connection, &request, sizeof request, MSG_TRUNC);
  if (size <= 0) return size == 0 || errno != EAGAIN;
  Broker::Reply reply{.error = EPROTO};
  os::Fd socket;
  try {
    if (size == sizeof request) reply = slots_.answer(request, client.user, socket);
  } catch (const os::Error& error) {
    reply.error = error.code;
  }
  send(connection, &reply, sizeof reply, MSG_NOSIGNAL);
  if (socket) os::send_parcel(connection, 0, {socket.get()});
  return true;
}

// What the classifier has left to us. A control packet asks for an answer even when nobody has its
// destination, and only a process can give one, since it may be encrypted.
void Server::hand_on(const wire::Route& route, wire::Bytes packet) {
  if (packet.size() < link::steered_bytes) return;
  std::optional<Owner> owner = slots_.owner_of(link::destination_of(packet));
  if (!owner && packet[0] == std::byte{link::control_opcode}) {
    if (const std::vector<Owner> all = slots_.owners(); !all.empty()) owner = all[chance_() % all.size()];
  }
  if (owner) receiver_.deliver(owner->mailbox, route, packet);
}

}  // namespace metaroce::server
