"""The device sends, and the peer acknowledges, loses and refuses."""
