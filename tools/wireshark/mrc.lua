-- A Wireshark dissector for MRC 1.0. Sections (§) are its specification's. It leaves RoCEv2 to Wireshark's own.
--   tshark -X lua_script:mrc.lua -r FILE
local proto = Proto("mrc", "Multipath Reliable Connection")
proto.prefs.udp_port = Pref.uint("UDP port", 4791, "The destination port of every MRC packet")

-- Table 6-2: the name, and the headers that follow the BTH.
local opcodes = {
  [0xC6] = { "Write First", "meth", "tseth", "reth" },
  [0xC7] = { "Write Middle", "meth", "tseth", "reth" },
  [0xC8] = { "Write Last", "meth", "tseth", "reth" },
  [0xC9] = { "Write Last with Immediate", "meth", "tseth", "reth", "immdt" },
  [0xCA] = { "Write Only", "meth", "tseth", "reth" },
  [0xCB] = { "Write Only with Immediate", "meth", "tseth", "reth", "immdt" },
  [0xD1] = { "Acknowledge", "aeth" },
  [0xD8] = { "Endpoint Request", "erth" },
  [0xD9] = { "Endpoint Response", "eeth" },
  [0xDC] = { "SACK", "seth", "cc_state" },
  [0xDD] = { "NACK", "neth" },
  [0xDE] = { "Probe", "peth" },
}
local opcode_names = {}
for opcode, entry in pairs(opcodes) do opcode_names[opcode] = entry[1] end

local syndromes = { [0x61] = "Invalid request", [0x62] = "Access error", [0x63] = "Operational error" }
for code = 0, 31 do syndromes[code], syndromes[0x20 + code] = "ACK", "RNR" end
local marks = { [0] = "None", "Skip once", "Always skip" }
local operations = { [0] = "Port status update", "EV probe" }
local reasons = {
  [0x01] = "Trimmed", [0x02] = "Trimmed at the last hop", [0x06] = "No bitmap", [0x07] = "No packet buffer",
  [0x0A] = "No resource", [0x0B] = "PSN outside the window", [0x19] = "Unexpected event",
}

-- A header is its title, its size, and its fields: { filter name, label, offset, bytes, mask, hex or names }.
local HEX = "hex"
local headers = {
  bth = { "Base transport header (BTH)", 12,
    { "opcode", "Opcode", 0, 1, nil, opcode_names }, { "solicited", "Solicited", 1, 1, 0x80 },
    { "pad", "Padding count", 1, 1, 0x30 }, { "version", "Version", 1, 1, 0x0F }, { "pkey", "P_Key", 2, 2, nil, HEX },
    { "dest_qp", "Destination QP", 5, 3, nil, HEX }, { "ack_request", "Ack requested", 8, 1, 0x80 },
    { "retransmission", "Retransmission", 8, 1, 0x20 }, { "has_tseth", "TSETH present", 8, 1, 0x10 },
    { "psn", "PSN", 9, 3 } },
  meth = { "Message header (METH)", 4, { "rqmsn", "RQMSN", 0, 2 }, { "msn", "MSN", 2, 2 } },
  tseth = { "Timestamp header (TSETH)", 4, { "timestamp", "Timestamp", 0, 2 } },
  reth = { "RDMA header (RETH)", 16,
    { "address", "This packet's address", 0, 8, nil, HEX }, { "rkey", "R_Key", 8, 4, nil, HEX },
    { "length", "Message length", 12, 4 } },
  immdt = { "Immediate data", 4, { "immediate", "Immediate", 0, 4, nil, HEX } },
  aeth = { "Ack header (AETH)", 4, { "syndrome", "Syndrome", 0, 1, nil, syndromes }, { "msn", "MSN", 1, 3 } },
  seth = { "SACK header (SETH)", 28,
    { "sack.mark", "Mark", 1, 1, 0x60, marks }, { "sack.probe_reply", "Probe reply", 1, 1, 0x02 },
    { "sack.trigger", "Trigger's offset, or the probe's ID", 2, 2 }, { "entropy", "Entropy", 4, 4, nil, HEX },
    { "sack.cumulative", "Cumulative PSN", 13, 3 }, { "sack.mpr", "MPR", 17, 1 },
    { "sack.offset", "Bitmap's offset", 18, 2 }, { "sack.bitmap", "Bitmap", 20, 8, nil, HEX } },
  cc_state = { "Congestion state", 8,
    { "timestamp", "Timestamp", 0, 2 }, { "sack.out_of_order", "Out of order", 2, 2, 0x7FFF },
    { "sack.restore", "Restore the window", 4, 1, 0x80 }, { "sack.penalty", "Window penalty", 4, 1, 0x7F },
    { "sack.received", "Received, in 256 bytes", 5, 3 } },
  neth = { "NACK header (NETH)", 20,
    { "nack.reason", "Reason", 2, 1, nil, reasons }, { "entropy", "Entropy", 4, 4, nil, HEX },
    { "nack.psn", "Refused PSN", 13, 3 }, { "timestamp", "Timestamp", 18, 2 } },
  peth = { "Probe header (PETH)", 16, { "probe.id", "Probe ID", 4, 2 }, { "timestamp", "Timestamp", 12, 2 } },
  erth = { "Endpoint request (ERTH)", 16,
    { "request.operation", "Operation", 1, 1, 0x03, operations }, { "request.ports", "Port status", 4, 4, nil, HEX },
    { "timestamp", "Timestamp", 12, 2 } },
  eeth = { "Endpoint response (EETH)", 36,
    { "response.operation", "Operation", 1, 1, 0x0C, operations }, { "timestamp", "Timestamp", 28, 2 } },
}

local fields = {
  sacked = ProtoField.uint32("mrc.sack.sacked", "Received PSN"),
  trimmed = ProtoField.bool("mrc.trimmed", "Trimmed"),
  payload = ProtoField.bytes("mrc.payload", "Payload"),
  payload_length = ProtoField.uint32("mrc.payload_length", "Payload length"),
  icrc = ProtoField.uint32("mrc.icrc", "iCRC", base.HEX),
}
for _, header in pairs(headers) do
  for index = 3, #header do
    local name, label, _, size, mask, look = (table.unpack or unpack)(header[index], 1, 6)
    local make = size == 8 and ProtoField.uint64 or mask and ProtoField["uint" .. 8 * size] or ProtoField.uint32
    fields[name] = fields[name] or
        make("mrc." .. name, label, look == HEX and base.HEX or base.DEC, look ~= HEX and look or nil, mask)
  end
end
proto.fields = fields
local short = ProtoExpert.new("mrc.short", "Too short for its headers", expert.group.MALFORMED, expert.severity.ERROR)
proto.experts = { short }
local udp_length = Field.new("udp.length")

-- Adds a header to the tree and its values to `seen`. Returns where it ends, if it is all there.
local function add_header(tree, tvb, at, header, seen)
  if not at or at + header[2] > tvb:len() then return nil end
  local branch = tree:add(tvb(at, header[2]), header[1])
  for index = 3, #header do
    local field = header[index]
    local range = tvb(at + field[3], field[4])
    branch:add(fields[field[1]], range)
    if field[4] <= 4 then seen[field[1]] = field[5] and bit.band(range:uint(), field[5]) or range:uint() end
  end
  return at + header[2]
end

-- The PSNs that the bitmap shows beyond the cumulative one (§7.5.2.2).
local function add_sacked(tree, bitmap, seen)
  local first, count = (seen["sack.offset"] + 0x8000) % 0x10000 - 0x8000, 0
  for place = 0, 63 do
    if first + place > 0 and bitmap:bitfield(63 - place, 1) == 1 then
      tree:add(fields.sacked, bitmap, (seen["sack.cumulative"] + first + place) % 0x1000000)
      count = count + 1
    end
  end
  return string.format(" cumulative=%d sacked=%d", seen["sack.cumulative"], count)
end

local function add_packet(tree, tvb, layout)
  local seen = {}
  local at = add_header(tree, tvb, 0, headers.bth, seen)
  for index = 2, #layout do
    if layout[index] ~= "tseth" or seen.has_tseth > 0 then at = add_header(tree, tvb, at, headers[layout[index]], seen) end
  end
  local flags = (seen.ack_request > 0 and "A" or "") .. (seen.retransmission > 0 and "R" or "")
  local text = string.format("%s QP=0x%x psn=%d [%s]", layout[1], seen.dest_qp, seen.psn, flags)
  -- A switch that trims leaves UDP's length as it was (§7.5.5.2).
  if layout[2] == "meth" and udp_length() and udp_length().value - 8 > tvb:reported_len() then
    tree:add(fields.trimmed, true):set_generated()
    return text .. " [Trimmed]"
  end
  if not at and tvb:len() < tvb:reported_len() then return text .. " [Cut by the snap length]" end
  local length = at and tvb:reported_len() - at - math.floor(seen.pad / 16) - 4
  if not at or length < 0 then
    tree:add_proto_expert_info(short)
    return text .. " [Too short]"
  end
  if seen["sack.offset"] then text = text .. add_sacked(tree, tvb(32, 8), seen) end
  if seen.syndrome then text = text .. " " .. (syndromes[seen.syndrome] or "NAK") end
  if seen["nack.reason"] then text = text .. " " .. (reasons[seen["nack.reason"]] or "Reserved") end
  if seen.length then
    tree:add(fields.payload_length, length):set_generated()
    if length > 0 and at < tvb:len() then tree:add(fields.payload, tvb(at, math.min(length, tvb:len() - at))) end
    text = text .. " len=" .. length
  end
  if tvb:len() == tvb:reported_len() then tree:add_le(fields.icrc, tvb(tvb:len() - 4, 4)) end
  return text
end

local port, other
function proto.dissector(tvb, pinfo, root)
  local layout = tvb:len() >= 12 and opcodes[tvb(0, 1):uint()]
  if not layout then return other and other:call(tvb, pinfo, root) or 0 end
  local tree = root:add(proto, tvb())
  local summary = add_packet(tree, tvb, layout)
  tree:append_text(", " .. summary)
  pinfo.cols.protocol = "MRC"
  pinfo.cols.info = summary
  return tvb:len()
end

local function claim_port()
  local ports = DissectorTable.get("udp.port")
  if port == proto.prefs.udp_port then return end
  if port then ports:remove(port, proto) end
  if other then ports:add(port, other) end
  port = proto.prefs.udp_port
  other = ports:get_dissector(port)
  ports:add(port, proto)
end

proto.prefs_changed = claim_port
claim_port()
