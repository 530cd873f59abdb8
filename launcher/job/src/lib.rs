//! Starts and supervises the processes of an oxshmem job.
