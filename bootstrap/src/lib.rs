//! Who is in an oxshmem job, and small exchanges among them.
