"""`metaroce check`: the compliance suite. It is written from the specification, and shares no code with the
transport that it may test."""
