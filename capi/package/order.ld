/* Gathers the code that start-up on one node never runs. Linux maps the 64 KiB around each page that is touched, so code
 * that lies among the start-up's would be resident in every PE. A pattern that matches nothing costs only memory. */
SECTIONS {
    .text.later : {
        *(.text.pshmem_* .text*8routines* .text*oxshmem_capi4coll* .text*oxshmem_capi4wait* .text*oxshmem_capi3rma*)
        *(.text*oxshmem_capi6atomic* .text*oxshmem_capi4team* .text*oxshmem3ctx*)
        *(.text*3net* .text*6across* .text*6fabric* .text*7foreign* .text*5stuck*)
        *(.text*gpu* .text*6stream* .text*7offload* .text*3nic* .text*5verbs*)
        *(.text*backtrace_rs* .text*gimli* .text*addr2line* .text*miniz_oxide* .text*rustc_demangle*)
        *(.text*quicksort* .text*5drift*)
    }
}
INSERT AFTER .text;
