"""Noticing facts, changes, instructions and requests to forget in what a user says, with no LLM."""
