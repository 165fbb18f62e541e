-- A Wireshark dissector for MetaRoCE 1.0. Sections (§) are the specification's.
--   tshark -X lua_script:metaroce.lua -r FILE
local proto = Proto("metaroce", "MetaRoCE")
local band, bxor, rshift = bit.band, bit.bxor, bit.rshift

proto.prefs.udp_port = Pref.uint("UDP port", 2766, "The destination port of every MetaRoCE packet")
proto.prefs.verify = Pref.bool("Verify the mCRC", true, "This is slow, but also finds the packets of a GSO batch")

-- Table 8.1: the name, and the headers that follow the base header.
local opcodes = {
  [0xC0] = { "Send", "meth" },
  [0xC1] = { "Send with Immediate", "meth", "immdt" },
  [0xC2] = { "Write with Immediate Present", "meth", "reth", "immdt" },
  [0xC3] = { "Send with Invalidate", "meth", "ieth" },
  [0xC4] = { "Send Last", "meth" },
  [0xC6] = { "Write", "meth", "reth" },
  [0xC7] = { "Write with Immediate", "meth", "reth" },
  [0xCC] = { "Read Request", "meth", "reth" },
  [0xCD] = { "Read Request with Immediate", "meth", "reth", "immdt" },
  [0xCF] = { "Read Response", "meth" },
  [0xD0] = { "RNR-Cancel", "cancel" },
  [0xD1] = { "Ack", "ack" },
  [0xD2] = { "Atomic Ack", "meth", "atomic_ack" },
  [0xD4] = { "FetchAdd", "meth", "atomic" },
  [0xD5] = { "CmpSwap", "meth", "atomic" },
  [0xDE] = { "Reliable Control", "meth", "control" },
  [0xDF] = { "Control", "control" },
}
local opcode_names = {}
for opcode, entry in pairs(opcodes) do opcode_names[opcode] = entry[1] end

local statuses = {
  [0x00] = "In order", [0x01] = "Out of order", [0x60] = "Flow ID unsupported", [0x61] = "Invalid request",
  [0x62] = "Access error", [0x63] = "Operational error",
}
for backoff = 0, 31 do statuses[0x20 + backoff], statuses[0x40 + backoff] = "HRNR", "BRNR" end

-- Those from 0x8000 on are metaroce's own, for UD QPs, connection management and the handshake.
local control_types = {
  [0] = "Echo", [1] = "Echo response", [0x8000] = "Datagram", [0x8001] = "Datagram returned", [0x8002] = "Hello reply",
  [0x8003] = "Keying",
}
local control_headers = { [0] = "echo", [1] = "echo", [0x8000] = "datagram", [0x8001] = "datagram" }
local echo_errors = {
  [0] = "None", [1] = "Unknown QP", [3] = "Unknown tag", [4] = "Unknown source address",
  [5] = "Destination address not of the flow", [6] = "Flow ID unsupported",
}

-- A header is its title, its size, and its fields: { filter name, label, offset, bytes, mask, hex or names }.
local HEX = "hex"
local headers = {
  psp = { "PSP header", 16,
    { "psp.next_header", "Next header", 0, 1 }, { "psp.length", "Header length", 1, 1 },
    { "psp.crypt_offset", "Crypt offset", 2, 1, 0x3F }, { "psp.version", "Version", 3, 1, 0x3C },
    { "psp.spi", "SPI", 4, 4, nil, HEX }, { "psp.iv", "IV", 8, 8, nil, HEX } },
  esun = { "ESUN", 4,
    { "esun.revision", "Revision", 0, 1, 0xC0 }, { "esun.label_valid", "Flow label valid", 0, 1, 0x20 },
    { "esun.cos", "Class of service", 0, 1, 0x1C }, { "esun.ecn", "ECN", 0, 1, 0x03 },
    { "esun.label", "Flow label", 1, 2 }, { "esun.ttl", "TTL", 3, 1, 0xF0 },
    { "esun.user", "User-defined", 3, 1, 0x0C } },
  base = { "Base header", 12,
    { "opcode", "Opcode", 0, 1, nil, opcode_names }, { "posn_high", "Reserved (metaroce: POSN, high byte)", 1, 1 },
    { "version", "Version", 2, 2, 0xF000 },
    { "flow", "Flow ID", 2, 2, 0x0FFF }, { "dest_qp", "Destination QP", 4, 4, nil, HEX },
    { "source_qp", "Source QP", 8, 4, nil, HEX } },
  meth = { "Data header (METH)", 20,
    { "fsn", "FSN", 0, 2 }, { "una", "UNA", 2, 2 }, { "tag", "Tag", 4, 1 },
    { "ack_request", "A: ack requested", 5, 1, 0x80 }, { "retransmission", "R: retransmission", 5, 1, 0x40 },
    { "timeout", "T: by timeout", 5, 1, 0x20 }, { "solicited", "Reserved (metaroce: solicited)", 5, 1, 0x10 },
    { "pad", "Padding count", 5, 1, 0x0F }, { "posn", "POSN", 6, 2 }, { "csn", "CSN", 8, 2 },
    { "msn", "MSN", 10, 2 }, { "desired_rate", "Desired rate (Gbit/s)", 12, 4 }, { "timestamp", "Timestamp", 16, 4 } },
  reth = { "Read and write header (RETH)", 16,
    { "address", "Address", 0, 8, nil, HEX }, { "rkey", "R_Key", 8, 4, nil, HEX },
    { "length", "Message length", 12, 4 } },
  immdt = { "Immediate data", 4, { "immediate", "Immediate", 0, 4, nil, HEX } },
  ieth = { "Invalidate header (IETH)", 4, { "invalidate", "R_Key to invalidate", 0, 4, nil, HEX } },
  atomic = { "Atomic header", 28,
    { "address", "Address", 0, 8, nil, HEX }, { "rkey", "R_Key", 8, 4, nil, HEX },
    { "atomic.operand", "Swap or add data", 12, 8 }, { "atomic.compare", "Compare data", 20, 8 } },
  atomic_ack = { "Atomic ack header", 8, { "atomic.original", "Original remote data", 0, 8 } },
  ack = { "Ack header (SAETH)", 20,
    { "ack.ce", "CE count", 0, 1, 0x0F }, { "tag", "Tag", 1, 1 }, { "ack.cumulative", "Cumulative FSN", 2, 2 },
    { "ack.max", "Max FSN", 4, 2 }, { "ack.status", "Status", 6, 1, nil, statuses }, { "ack.cdmsn", "CDMSN", 8, 2 },
    { "ports", "Active port set", 10, 2, nil, HEX }, { "rate", "Rate hint (Gbit/s)", 14, 2 },
    { "ack.arrival_high", "Reserved (metaroce: arrival time, high byte)", 7, 1 },
    { "ack.arrival", "Reserved (metaroce: arrival time)", 12, 2 }, { "ack.timestamp", "Echo timestamp", 16, 4 } },
  cancel = { "RNR-Cancel", 8,
    { "flows", "Flow count", 0, 1 }, { "tag", "Tag", 1, 1 }, { "cancel.posted_csn", "Posted CSN", 2, 2 },
    { "rate", "Rate hint (Gbit/s)", 6, 2 } },
  control = { "Control header", 8,
    { "control.type", "Type", 0, 2, nil, control_types }, { "control.id", "Response identifier", 2, 2 },
    { "control.timestamp", "Timestamp", 4, 4 } },
  echo = { "Echo", 8,
    { "tag", "Tag", 0, 1 }, { "echo.error", "Error state", 1, 1, nil, echo_errors }, { "flows", "Flow count", 2, 2 },
    { "ports", "Active port set", 6, 2, nil, HEX } },
  datagram = { "Datagram", 12,
    { "datagram.qkey", "Q_Key", 0, 4, nil, HEX }, { "immediate", "Immediate", 4, 4, nil, HEX },
    { "datagram.has_immediate", "Has immediate", 8, 1, 0x80 }, { "datagram.solicited", "Solicited", 8, 1, 0x40 },
    { "datagram.length", "Length", 10, 2 } },
  hello = { "Hello (metaroce)", 32,
    { "hello.nonce", "Nonce", 8, 8, nil, HEX }, { "hello.echo", "Receiver's nonce", 16, 8, nil, HEX },
    { "hello.life", "Life", 24, 4 }, { "hello.mtu", "Path MTU", 28, 2 }, { "hello.ready", "QP is ready", 30, 1, 0x80 },
    { "hello.orders", "Keeps RC's order", 30, 1, 0x40 }, { "hello.send_last", "Sends end with Send Last", 30, 1, 0x20 },
    { "hello.all_planes", "Answer on every plane", 30, 1, 0x10 }, { "hello.mrc", "Writes go by MRC", 30, 1, 0x08 } },
}

local fields = {
  backoff = ProtoField.uint32("metaroce.ack.backoff", "Backoff (microseconds)"),
  sacked = ProtoField.uint16("metaroce.ack.sacked", "Received FSN"),
  missing = ProtoField.uint16("metaroce.ack.missing", "Missing FSN"),
  refused = ProtoField.uint16("metaroce.ack.refused", "Refused FSN"),
  payload = ProtoField.bytes("metaroce.payload", "Payload"),
  payload_length = ProtoField.uint32("metaroce.payload_length", "Payload length"),
  mcrc = ProtoField.uint32("metaroce.mcrc", "mCRC", base.HEX),
  mcrc_status = ProtoField.uint8("metaroce.mcrc.status", "mCRC status", base.DEC,
    { [0] = "Bad", [1] = "Good", [2] = "Unverified" }),
}
for _, header in pairs(headers) do
  for index = 3, #header do
    local name, label, _, size, mask, look = (table.unpack or unpack)(header[index], 1, 6)
    local make = size == 8 and ProtoField.uint64 or mask and ProtoField["uint" .. 8 * size] or ProtoField.uint32
    fields[name] = fields[name] or
        make("metaroce." .. name, label, look == HEX and base.HEX or base.DEC, look ~= HEX and look or nil, mask)
  end
end
proto.fields = fields

local function problem(name, text, group) return ProtoExpert.new("metaroce." .. name, text, group, expert.severity.ERROR) end
local experts = {
  bad_mcrc = problem("mcrc.bad", "Bad mCRC", expert.group.CHECKSUM),
  short = problem("short", "Too short for its headers and padding", expert.group.MALFORMED),
  unknown = problem("unknown", "Unknown opcode or version", expert.group.PROTOCOL),
}
proto.experts = experts

local crc_table = {}
for byte = 0, 255 do
  local crc = byte
  for _ = 1, 8 do crc = bxor(rshift(crc, 1), band(crc, 1) == 1 and 0xEDB88320 or 0) end
  crc_table[byte] = crc
end
local RESIDUE = bxor(0x2144DF1C, 0xFFFFFFFF)

-- How many bytes from `at` on end in their own mCRC (§4.1), if any do. A capture does not save the segment
-- size of a GSO batch, so this is also how its packets are told apart.
local function sealed_length(raw, at, most)
  local crc, last = bxor(0, 0xFFFFFFFF), math.min(at + most, #raw)
  for index = at + 1, last do
    crc = bxor(crc_table[band(bxor(crc, raw:byte(index)), 255)], rshift(crc, 8))
    if crc == RESIDUE and index - at >= 16 and ((index - at) % 4 == 0 or index == last) then return index - at end
  end
end

-- Runs of FSNs, as in "3-5, 9".
local function spell(fsns)
  local runs, start = {}, 1
  for index, fsn in ipairs(fsns) do
    if fsns[index + 1] ~= (fsn + 1) % 65536 then
      runs[#runs + 1] = index == start and tostring(fsn) or fsns[start] .. "-" .. fsn
      start = index + 1
    end
  end
  return table.concat(runs, ", ")
end

-- The bit vectors of §8.5.9 and §8.5.10, as the FSNs that they name.
local function add_vectors(tree, packet, at, ack)
  local cumulative, kind = ack["ack.cumulative"], statuses[ack["ack.status"]]
  local function is_set(start, offset)
    local word = start + 4 * math.floor(offset / 32)
    return word + 4 <= packet:len() and band(rshift(packet(word, 4):uint(), offset % 32), 1) == 1
  end
  local span = (ack["ack.max"] - cumulative) % 65536
  local lists, text = { sacked = {}, refused = {}, missing = {} }, ""
  for offset = 0, 255 do
    local fsn = (cumulative + 1 + offset) % 65536
    local sacked, refused = is_set(at, offset), kind == "BRNR" and is_set(at + 32, offset)
    if sacked then table.insert(lists.sacked, fsn) end
    if refused then table.insert(lists.refused, fsn) end
    if not sacked and not refused and offset < span - 1 then table.insert(lists.missing, fsn) end
  end
  for _, name in ipairs({ "sacked", "missing", "refused" }) do
    if #lists[name] > 0 then
      local range = at < packet:len() and packet(at) or packet
      local branch = tree:add(range, name:gsub("^.", string.upper) .. ": " .. spell(lists[name]))
      for _, fsn in ipairs(lists[name]) do branch:add(fields[name], range, fsn) end
      text = text .. " " .. name .. "=" .. spell(lists[name]):gsub(" ", "")
    end
  end
  return text
end

local function add_ack(tree, packet, at, seen)
  local status = seen["ack.status"]
  local kind = statuses[status] or "Reserved NAK"
  if kind == "HRNR" or kind == "BRNR" then
    local shift = status % 32
    if shift < 16 then
      tree:add(fields.backoff, packet(18, 1), shift == 0 and 0 or bit.lshift(5, shift)):set_generated()
    end
  end
  local text = string.format(" (%s) cumulative=%d cdmsn=%d", kind, seen["ack.cumulative"], seen["ack.cdmsn"])
  return (status == 1 or kind == "BRNR") and text .. add_vectors(tree, packet, at, seen) or text
end

-- Adds a header to the tree and its values to `seen`. Returns where it ends, if it is all there.
local function add_header(tree, packet, at, header, seen)
  if not at or at + header[2] > packet:len() then return nil end
  local branch = tree:add(packet(at, header[2]), header[1])
  for index = 3, #header do
    local field = header[index]
    local range = packet(at + field[3], field[4])
    branch:add(fields[field[1]], range)
    if field[4] <= 4 then seen[field[1]] = field[5] and band(range:uint(), field[5]) or range:uint() end
  end
  return at + header[2]
end

local function has_hello(packet, at, kind)
  return at and (control_headers[kind] == "echo" or kind == 0x8002) and at + headers.hello[2] <= packet:len() and
      packet:raw(at, 8) == "metaroce"
end

-- `packet` has no mCRC, and `size` is its length before any snap length. Returns a summary.
local function add_packet(tree, packet, size)
  local seen = {}
  local at = add_header(tree, packet, 0, headers.base, seen)
  local layout = opcodes[seen.opcode]
  if at and (not layout or seen.version ~= 0) then
    tree:add_proto_expert_info(experts.unknown)
    return string.format("Unknown opcode 0x%02x or version", seen.opcode)
  end
  for index = 2, layout and #layout or 0 do at = add_header(tree, packet, at, headers[layout[index]], seen) end
  local inner = control_headers[seen["control.type"]]
  if inner then at = add_header(tree, packet, at, headers[inner], seen) end
  if has_hello(packet, at, seen["control.type"]) then at = add_header(tree, packet, at, headers.hello, seen) end
  local length = at and (seen["datagram.length"] or size - at - (seen.pad or 0))
  if not at and size > packet:len() then return "[Cut by the snap length]" end
  if not at or length < 0 or length > size - at then
    tree:add_proto_expert_info(experts.short)
    return "[Too short]"
  end
  local text = string.format("%s QP=0x%x flow=%d", control_types[seen["control.type"]] or layout[1], seen.dest_qp, seen.flow)
  if seen["ack.status"] then return text .. add_ack(tree, packet, at, seen) end
  if seen["hello.life"] then
    text = text .. (seen["hello.ready"] > 0 and string.format(" hello life=%d mtu=%d", seen["hello.life"], seen["hello.mtu"])
      or " hello (not ready)")
  end
  if seen.fsn then
    local flags = (seen.ack_request > 0 and "A" or "") .. (seen.retransmission > 0 and "R" or "") ..
        (seen.timeout > 0 and "T" or "")
    text = string.format("%s fsn=%d msn=%d posn=%d [%s]", text, seen.fsn, seen.msn, 65536 * seen.posn_high + seen.posn, flags)
  end
  tree:add(fields.payload_length, length):set_generated()
  if length > 0 and at < packet:len() then tree:add(fields.payload, packet(at, math.min(length, packet:len() - at))) end
  return text .. " len=" .. length
end

local function add_batch(tvb, pinfo, root, start, has_mcrc)
  local raw, whole = tvb:raw(), tvb:len() == tvb:reported_len()
  local verify = has_mcrc and whole and proto.prefs.verify
  local step = verify and sealed_length(raw, start, #raw)
  local at, summaries = start, {}
  while at < #raw do
    local size = math.min(step or #raw, #raw - at)
    local tree = root:add(proto, tvb(at, size))
    if start > 0 and at == start then add_header(tree, tvb, 0, headers.esun, {}) end
    local body = math.max(0, (whole and size or tvb:reported_len() - at) - (has_mcrc and 4 or 0))
    local summary = add_packet(tree, tvb(at, math.min(body, size)), body)
    if has_mcrc and whole and size >= 4 then
      local good = step and (at == start or sealed_length(raw, at, size) == size)
      local item = tree:add_le(fields.mcrc, tvb(at + size - 4, 4))
      item:add(fields.mcrc_status, not verify and 2 or good and 1 or 0):set_generated()
      if verify and not good then
        item:add_proto_expert_info(experts.bad_mcrc)
        summary = summary .. " [Bad mCRC]"
      end
    end
    tree:append_text(", " .. summary)
    summaries[#summaries + 1] = summary
    at = at + size
  end
  pinfo.cols.protocol = "MetaRoCE"
  pinfo.cols.info = (summaries[1] or "[Empty]") .. (#summaries > 1 and " and " .. #summaries - 1 .. " more" or "")
  return #raw
end

-- The packets of a batch begin alike, up to the IV's counter.
local function add_psp(tvb, pinfo, root)
  local raw, at, count = tvb:raw(), 0, 0
  while at + 16 <= #raw do
    local stop = (raw:find(raw:sub(1, 9), at + 33, true) or #raw + 1) - 1
    local tree = root:add(proto, tvb(at, stop - at))
    add_header(tree, tvb, at, headers.psp, {})
    at, count = stop, count + 1
  end
  pinfo.cols.protocol = "MetaRoCE"
  pinfo.cols.info = string.format("PSP SPI=0x%08x", tvb(4, 4):uint()) .. (count > 1 and " and " .. count - 1 .. " more" or "")
  return #raw
end

local ETHERNET, ESUN = 0x88B6, 0xFC0E

function proto.dissector(tvb, pinfo, root)
  local framing = pinfo.port_type == 0 and pinfo.match_uint
  if not framing and tvb:len() >= 16 and tvb(0, 1):uint() == 253 then return add_psp(tvb, pinfo, root) end
  return add_batch(tvb, pinfo, root, framing == ESUN and 4 or 0, framing ~= ETHERNET)
end

local port
local function claim_port()
  local ports = DissectorTable.get("udp.port")
  if port then ports:remove(port, proto) end
  port = proto.prefs.udp_port
  ports:add(port, proto)
end

proto.prefs_changed = claim_port
claim_port()
DissectorTable.get("ethertype"):add(ETHERNET, proto)
DissectorTable.get("ethertype"):add(ESUN, proto)
