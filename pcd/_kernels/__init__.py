"""Compiled code. It works on raw pointers: callers own the memory and have checked its shape."""
