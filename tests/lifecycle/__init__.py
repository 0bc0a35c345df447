"""Starting and ending a mount, its processes, and the systems that it runs on."""
