// Puts, gets and fences by a group. Each starts and ends with the group's barrier, so any of its threads may have
// written the source, and any may use the result.
#ifndef OXSHMEM_DEVICE_TRANSFERS_H
#define OXSHMEM_DEVICE_TRANSFERS_H

#include <shmem_device/atomics.h>
#include <shmem_device/copy.h>

namespace oxshmem {

template <class Group, class T>
OXSHMEM_DEVICE void put(Group group, Call call, T *dest, const T *source, size_t count, int pe) {
    T *target = route(call, "dest", dest, count, pe);
    group.sync();
    copy<Source::cached>(group, target, source, count);
    group.sync();
}

template <class Group, class T>
OXSHMEM_DEVICE void get(Group group, Call call, T *dest, const T *source, size_t count, int pe) {
    const T *origin = route(call, "source", source, count, pe);
    group.sync();
    copy<Source::fresh>(group, dest, origin, count);
    group.sync();
}

template <class Group, class T>
OXSHMEM_DEVICE void put_strided(Group group, Call call, T *dest, const T *source, ptrdiff_t dest_stride,
                                ptrdiff_t source_stride, size_t length, size_t count, int pe) {
    check_symmetric(call, "dest", dest, dest_stride, length, count);
    T *target = route(call, "dest", dest, 0, pe);
    group.sync();
    copy_strided<Source::cached>(group, target, source, dest_stride, source_stride, length, count);
    group.sync();
}

template <class Group, class T>
OXSHMEM_DEVICE void get_strided(Group group, Call call, T *dest, const T *source, ptrdiff_t dest_stride,
                                ptrdiff_t source_stride, size_t length, size_t count, int pe) {
    check_symmetric(call, "source", source, source_stride, length, count);
    const T *origin = route(call, "source", source, 0, pe);
    group.sync();
    copy_strided<Source::fresh>(group, dest, origin, dest_stride, source_stride, length, count);
    group.sync();
}

template <class Group, class T>
OXSHMEM_DEVICE void put_signal(Group group, Call call, T *dest, const T *source, size_t count, Signal signal,
                               uint64_t value, int operation, int pe, Scope scope) {
    put(group, call, dest, source, count, pe);
    if (group.rank() == 0) {
        // Pairs with the acquire that ends a wait. It covers the whole group's stores, through the barrier in `put`.
        fence(Order::release, scope);
        send_signal(call, signal, value, operation, pe);
    }
}

// The same as `fetched`, after a group's get.
template <class Group> OXSHMEM_DEVICE void complete_fetch(Group group, Scope scope) {
    if (group.rank() == 0) fence(Order::acquire, scope);
    group.sync();
}

// Fences are cumulative, so one thread's fence between two barriers stands for all.
template <class Group> OXSHMEM_DEVICE void group_fence(Group group, Order order, Scope scope) {
    group.sync();
    if (group.rank() == 0) fence(order, scope);
    group.sync();
}

} // namespace oxshmem

#endif
