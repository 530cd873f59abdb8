#![no_main]

oxshmem_fuzz::target!(oxshmem::fuzz::envelope);
