"""What the inspector keeps and shows of the latest turns. `page/` is served as it is."""
