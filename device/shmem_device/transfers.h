// Puts, gets and fences by a group. Each starts and ends with the group's barrier, so any of its threads may have
// written the source, and any may use the result.
#ifndef OXSHMEM_DEVICE_TRANSFERS_H
#define OXSHMEM_DEVICE_TRANSFERS_H

#include <shmem_device/atomics.h>
#include <shmem_device/copy.h>

namespace oxshmem {

template <class Group, class T>
OXSHMEM_DEVICE void put(Group group, Call call, T *dest, const T *source, size_t count, int pe, Finish finish) {
    check_target(call, "dest", dest, count, pe);
    group.sync();
    if (is_mapped(call.ctx, pe)) copy<Source::cached>(group, mapped(call.ctx, dest, pe), source, count);
    else remote::put(link(call, pe), group, dest, source, count, finish), rejoin(group);
    group.sync();
}

template <class Group, class T>
OXSHMEM_DEVICE void get(Group group, Call call, T *dest, const T *source, size_t count, int pe, Finish finish) {
    check_target(call, "source", source, count, pe);
    group.sync();
    if (is_mapped(call.ctx, pe)) copy<Source::fresh>(group, dest, mapped(call.ctx, source, pe), count);
    else remote::get(link(call, pe), group, dest, source, count, finish), rejoin(group);
    group.sync();
}

template <class Group, class T>
OXSHMEM_DEVICE void put_strided(Group group, Call call, T *dest, const T *source, ptrdiff_t dest_stride,
                                ptrdiff_t source_stride, size_t length, size_t count, int pe) {
    check_symmetric(call, "dest", dest, dest_stride, length, count);
    check_pe(call, pe);
    group.sync();
    if (is_mapped(call.ctx, pe))
        copy_strided<Source::cached>(group, mapped(call.ctx, dest, pe), source, dest_stride, source_stride, length,
                                     count);
    else
        remote::strided(link(call, pe), group, mlx5::rdma_write, dest, source, dest_stride, source_stride, length,
                        count, Finish::on_return), rejoin(group);
    group.sync();
}

template <class Group, class T>
OXSHMEM_DEVICE void get_strided(Group group, Call call, T *dest, const T *source, ptrdiff_t dest_stride,
                                ptrdiff_t source_stride, size_t length, size_t count, int pe) {
    check_symmetric(call, "source", source, source_stride, length, count);
    check_pe(call, pe);
    group.sync();
    if (is_mapped(call.ctx, pe))
        copy_strided<Source::fresh>(group, dest, mapped(call.ctx, source, pe), dest_stride, source_stride, length,
                                    count);
    else
        remote::strided(link(call, pe), group, mlx5::rdma_read, source, dest, source_stride, dest_stride, length,
                        count, Finish::on_return), rejoin(group);
    group.sync();
}

template <class Group, class T>
OXSHMEM_DEVICE void put_signal(Group group, Call call, T *dest, const T *source, size_t count, Signal signal,
                               uint64_t value, int operation, int pe, Scope scope, Finish finish) {
    check_target(call, "dest", dest, count, pe);
    check_signal(call, signal, operation, pe);
    const bool near = is_mapped(call.ctx, pe);
    const remote::Flag flag{signal.word, value, operation == SHMEM_SIGNAL_ADD};
    remote::Posted posted{};
    group.sync();
    if (near) copy<Source::cached>(group, mapped(call.ctx, dest, pe), source, count);
    else posted = remote::put_and_flag(link(call, pe), group, dest, source, count, flag), rejoin(group);
    group.sync();
    if (group.rank() == 0 && !posted.signalled) {
        // Pairs with the acquire that ends a wait. It covers the whole group's stores, through the barrier.
        if (near) fence(Order::release, scope);
        send_signal(call, signal, value, operation, pe, mlx5::fenced);
    }
    if (finish == Finish::on_return && !near) {
        if (posted.borrowed) remote::settle(link(call, pe));
        rejoin(group);
        group.sync();
    }
}

// The same as `fetched`, after a group's get.
template <class Group> OXSHMEM_DEVICE void complete_fetch(Group group, Scope scope) {
    if (group.rank() == 0) fence(Order::acquire, scope);
    group.sync();
}

// Fences are cumulative, so one thread's fence between two barriers stands for all. A sequential one is a quiet.
template <class Group> OXSHMEM_DEVICE void group_fence(Group group, Call call, Order order, Scope scope) {
    group.sync();
    if (has_rings(call.ctx)) {
        if (order == Order::sequential) remote::drain(caller(call), group);
        else remote::separate(caller(call), group);
        rejoin(group);
        group.sync();
    }
    if (group.rank() == 0) fence(order, scope);
    group.sync();
}

} // namespace oxshmem

#endif
