# A user's project, for the test of find_package.
cmake_minimum_required(VERSION 3.13)
project(user C)
find_package(oxshmem 0.1 REQUIRED)

add_executable(shared ../../../examples/bucket_sort.c)
target_link_libraries(shared oxshmem::oxshmem)

add_executable(static ../../../examples/bucket_sort.c)
target_link_libraries(static oxshmem::static)
