"""The peer sends, and the device places, acknowledges and answers."""
