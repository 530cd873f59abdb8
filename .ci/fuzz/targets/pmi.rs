#![no_main]

oxshmem_fuzz::target!(oxshmem_bootstrap::fuzz::pmi);
