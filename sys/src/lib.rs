//! System calls and run-time loaded libraries for oxshmem.
