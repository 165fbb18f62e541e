"""`metaroce bench`: MetaRoCE beside its peers, in the lab. See docs/performance.md."""
