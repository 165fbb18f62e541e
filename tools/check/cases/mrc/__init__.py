"""MRC 1.0, by its own section numbers."""

from ...bench.agent import Settings

# The smallest window, two immediates, and MRC to the letter.
MRC: Settings = dict(
    transport="mrc", mrc_strict="true", mrc_mpr=1, mrc_immediates=2, mrc_entropies=16, mrc_backoffs=2
)
CONTROL_DSCP, TRIMMED_DSCP, LAST_HOP_DSCP = 46, 44, 45
ACK, INVALID_REQUEST, ACCESS_ERROR, OPERATIONAL_ERROR = 0x1F, 0x61, 0x62, 0x63
