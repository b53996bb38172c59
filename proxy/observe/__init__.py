"""The record of a turn, and what reads it: the log, the metrics and the inspector."""
