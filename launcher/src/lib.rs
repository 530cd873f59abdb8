//! The oxshmem command, also known as oshrun, oshcc and oshc++.
