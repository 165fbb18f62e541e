"""What a case works with: the device's verbs on one side, and a scripted peer on the other."""
