# Defines the targets oxshmem::oxshmem and oxshmem::static, and oxshmem_OSHRUN, wherever the tree lies now.

get_filename_component(_oxshmem_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(oxshmem_OSHRUN "${_oxshmem_prefix}/bin/oshrun")

if(NOT TARGET oxshmem::oxshmem)
  add_library(oxshmem::oxshmem SHARED IMPORTED)
  set_target_properties(oxshmem::oxshmem PROPERTIES
    IMPORTED_LOCATION "${_oxshmem_prefix}/lib/liboxshmem.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_oxshmem_prefix}/include")

  add_library(oxshmem::static STATIC IMPORTED)
  set_target_properties(oxshmem::static PROPERTIES
    IMPORTED_LOCATION "${_oxshmem_prefix}/lib/liboxshmem.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_oxshmem_prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")
endif()

unset(_oxshmem_prefix)
