#include "tools/serve/classifier.hpp"

#include <linux/if_packet.h>
#include <linux/pkt_cls.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include "transport/link/udp/steering.hpp"
#include "transport/link/udp/udp_socket.hpp"

namespace metaroce::server {
namespace {

using namespace bpf;

constexpr size_t most_addresses = 4096;
constexpr int most_segments = 128;  // The kernel's UDP_MAX_SEGMENTS.
constexpr int nobody = -1;

class Classifier : Assembler {
 public:
  Classifier(const Tables& tables, uint16_t port) : tables_(tables) {
    move(context, r1);
    find_payload(port);
    check_address();
    check_batch();
    assign();
    place(drop_);
    exit_with(TC_ACT_SHOT);
    place(pass_);
    exit_with(TC_ACT_UNSPEC);
  }

  using Assembler::load_program;

 private:
  static constexpr Register context = r6, offset = r7, user = r8, count = r9;
  // On the stack.
  static constexpr int16_t header = -40, address = header + int16_t{offsetof(ip6_hdr, ip6_dst)};
  static constexpr int16_t key = -44, slot = -48, first_slot = -52, first_user = -64;

  void read_field(Register target, size_t field) { load(BPF_W, target, context, field); }

  // From `skip` bytes past `offset`.
  void read_packet(int16_t to, int skip, int size, Label if_short) {
    move(r1, context);
    move(r2, offset);
    compute(BPF_ADD, r2, skip);
    load_stack_address(r3, to);
    move(r4, size);
    call(BPF_FUNC_skb_load_bytes);
    jump_if(r0, BPF_JNE, 0, if_short);
  }

  void look_up(int map, int16_t key_at, Label if_absent) {
    load_map(r1, map);
    load_stack_address(r2, key_at);
    call(BPF_FUNC_map_lookup_elem);
    jump_if(r0, BPF_JEQ, 0, if_absent);
  }

  // Leaves `offset` at the UDP payload, and the destination in `address`.
  void find_payload(uint16_t port) {
    const Label ipv6 = label(), udp = label();
    read_field(r0, offsetof(__sk_buff, pkt_type));
    jump_if(r0, BPF_JNE, PACKET_HOST, pass_);
    move(offset, ETH_HLEN);
    read_field(r0, offsetof(__sk_buff, protocol));
    jump_if(r0, BPF_JEQ, htons(ETH_P_IPV6), ipv6);
    jump_if(r0, BPF_JNE, htons(ETH_P_IP), pass_);

    read_packet(header, 0, sizeof(iphdr), pass_);
    load(BPF_B, r0, frame, header + int16_t{offsetof(iphdr, protocol)});
    jump_if(r0, BPF_JNE, IPPROTO_UDP, pass_);
    load(BPF_H, r0, frame, header + int16_t{offsetof(iphdr, frag_off)});
    jump_if(r0, BPF_JSET, htons(IP_MF | IP_OFFMASK), pass_);
    load(BPF_B, r0, frame, header);
    compute(BPF_AND, r0, 0xf);
    compute(BPF_MUL, r0, 4);
    compute(BPF_ADD, offset, r0);
    load(BPF_W, r0, frame, header + int16_t{offsetof(iphdr, daddr)});
    store(BPF_W, frame, address, 0);
    store(BPF_W, frame, address + 4, 0);
    store(BPF_W, frame, address + 8, htonl(0xffff));
    store(BPF_W, frame, address + 12, r0);
    jump(udp);

    place(ipv6);
    read_packet(header, 0, sizeof(ip6_hdr), pass_);
    load(BPF_B, r0, frame, header + int16_t{offsetof(ip6_hdr, ip6_nxt)});
    jump_if(r0, BPF_JNE, IPPROTO_UDP, pass_);
    compute(BPF_ADD, offset, sizeof(ip6_hdr));

    place(udp);
    read_packet(key, offsetof(udphdr, dest), sizeof port, pass_);
    load(BPF_H, r0, frame, key);
    jump_if(r0, BPF_JNE, htons(port), pass_);
    compute(BPF_ADD, offset, sizeof(udphdr));
  }

  void check_address() {
    const Label is_local = label();
    read_field(r0, offsetof(__sk_buff, ifindex));
    jump_if(r0, BPF_JEQ, link::loopback_index, is_local);
    look_up(tables_.addresses.descriptor(), address, pass_);
    place(is_local);
  }

  // Sets `user` and `slot` for the packet at `offset`.
  void find_owner() {
    const Label has_key = label(), none = label(), done = label();
    read_packet(key, link::destination_qp_offset, sizeof(uint32_t), none);
    load(BPF_W, r0, frame, key);
    from_big_endian(r0);
    jump_if(r0, BPF_JGT, wire::service_bit - 1, has_key);
    compute(BPF_RSH, r0, 16);
    place(has_key);
    store(BPF_W, frame, key, r0);
    look_up(tables_.owners.descriptor(), key, none);
    load(BPF_W, user, r0, offsetof(Owner, user));
    load(BPF_W, r0, r0, offsetof(Owner, slot));
    store(BPF_W, frame, slot, r0);
    look_up(tables_.sockets.descriptor(), slot, none);
    move(r1, r0);
    call(BPF_FUNC_sk_release);
    jump(done);
    place(none);
    move(user, nobody);
    place(done);
  }

  // GRO joins the packets from one source port, whomever they are for. Leaves the taker in `first_slot`.
  void check_batch() {
    const Label next = label(), mixed = label(), uniform = label(), done = label();
    store(BPF_W, frame, slot, 0);
    find_owner();
    store(BPF_DW, frame, first_user, user);
    load(BPF_W, r0, frame, slot);
    store(BPF_W, frame, first_slot, r0);
    move(count, 0);

    place(next);
    read_field(r0, offsetof(__sk_buff, gso_size));
    jump_if(r0, BPF_JEQ, 0, uniform);
    compute(BPF_ADD, offset, r0);
    read_field(r0, offsetof(__sk_buff, len));
    jump_if(offset, BPF_JGE, r0, uniform);
    compute(BPF_ADD, count, 1);
    jump_if(count, BPF_JGE, most_segments, mixed);
    find_owner();
    load(BPF_DW, r0, frame, first_user);
    jump_if(user, BPF_JEQ, r0, next);

    place(mixed);
    store(BPF_W, frame, first_slot, own_slot);
    jump(done);
    place(uniform);
    jump_if(user, BPF_JEQ, nobody, pass_);
    place(done);
  }

  // The packet goes on through the host's other filters and its firewall.
  void assign() {
    constexpr Register socket = r7, result = r8;
    look_up(tables_.sockets.descriptor(), first_slot, drop_);
    move(socket, r0);
    move(r1, context);
    move(r2, socket);
    move(r3, 0);
    call(BPF_FUNC_sk_assign);
    move(result, r0);
    move(r1, socket);
    call(BPF_FUNC_sk_release);
    jump_if(result, BPF_JEQ, 0, pass_);
  }

  const Tables& tables_;
  const Label pass_ = label(), drop_ = label();
};

template <class Key, class Value>
Map<Key, Value> take_or_create(std::map<std::string, os::Fd>& earlier, const char* name, bpf_map_type type,
                               size_t capacity) {
  os::Fd& found = earlier[name];
  return Map<Key, Value>(found ? std::move(found)
                               : create_map(name, type, sizeof(Key), sizeof(Value), capacity));
}

}  // namespace

// A later version finds the maps by these names, so a new layout needs a new name.
Tables Tables::open(std::optional<uint32_t> program) {
  auto earlier = program ? maps_of_program(*program) : std::map<std::string, os::Fd>();
  return {take_or_create<uint32_t, uint64_t>(earlier, "sockets", BPF_MAP_TYPE_SOCKMAP, own_slot + 1),
          take_or_create<uint32_t, Owner>(earlier, "owners", BPF_MAP_TYPE_HASH,
                                          link::max_slots * (1 + 4 * services_for_slot)),
          take_or_create<wire::Address, uint8_t>(earlier, "addresses", BPF_MAP_TYPE_HASH, most_addresses)};
}

os::Fd load_classifier(const Tables& tables, uint16_t port) {
  return Classifier(tables, port).load_program();
}

}  // namespace metaroce::server
