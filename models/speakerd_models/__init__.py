"""The shipped bundle, and the code that makes and judges one."""
