"""Equations in a declared order, each given those before it: the engine of panels."""
