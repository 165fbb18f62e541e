"""The rules of §9.2, for the packets of a capture or of a case."""
