"""The virtual cluster: a sandbox whose nodes are QEMU guests. See contributing.md."""
