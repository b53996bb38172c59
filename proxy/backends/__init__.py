"""One small module for each completion server, behind one protocol."""
