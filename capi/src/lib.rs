//! The OpenSHMEM C library of oxshmem.
