"""Starting, editing and freezing a suite."""
