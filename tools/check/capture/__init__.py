"""`metaroce check --capture`: holds a saved capture to the rules of §9.2."""
