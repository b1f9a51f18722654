"""Conversations between a system and a contract's environment: the simulated user and the tools."""
