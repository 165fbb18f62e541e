"""The device has more to send than its windows allow, so what it has in flight shows them."""
