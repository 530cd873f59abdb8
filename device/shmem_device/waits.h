// Waits and tests on this PE's memory. One that succeeds acquires: what the writer sent before is then visible.
#ifndef OXSHMEM_DEVICE_WAITS_H
#define OXSHMEM_DEVICE_WAITS_H

#include <shmem_device/check.h>
#include <shmem_device/group.h>

namespace oxshmem {

inline constexpr size_t no_index = ~size_t(0);

template <class T> OXSHMEM_DEVICE bool compare(T value, int cmp, T operand) {
    switch (cmp) {
    case SHMEM_CMP_EQ: return value == operand;
    case SHMEM_CMP_NE: return value != operand;
    case SHMEM_CMP_GT: return value > operand;
    case SHMEM_CMP_GE: return value >= operand;
    case SHMEM_CMP_LT: return value < operand;
    default: return value <= operand;
    }
}

// What the _vector forms compare with, and what the others do.
template <class T> struct Each {
    const T *values;
    OXSHMEM_DEVICE T operator[](size_t i) const { return values[i]; }
};

template <class T> struct Every {
    T value;
    OXSHMEM_DEVICE T operator[](size_t) const { return value; }
};

// A condition on each variable of an array, less those whose `status` is not zero.
template <class T, class Operands> struct Watch {
    Call call;
    const T *variables;
    size_t count;
    const int *status;
    int cmp;
    Operands operands;
    Scope scope;

    OXSHMEM_DEVICE bool watches(size_t i) const { return !status || status[i] == 0; }
    OXSHMEM_DEVICE bool holds(size_t i) const { return compare(load_value(variables + i), cmp, operands[i]); }

    OXSHMEM_DEVICE bool empty() const {
        for (size_t i = 0; i < count; i++)
            if (watches(i)) return false;
        return true;
    }

    // Pairs with the writer's put with signal, fence, quiet or barrier.
    OXSHMEM_DEVICE void acquire() const { fence(Order::acquire, scope); }

    template <class Done> OXSHMEM_DEVICE void until(size_t i, Done done) const {
        spin(call, "gave up after %u ms (OXSHMEM_TIMEOUT) of waiting on %x. Is the kernel that writes it running?",
             address(variables + i), done);
    }

    OXSHMEM_DEVICE int test_all() const {
        for (size_t i = 0; i < count; i++)
            if (watches(i) && !holds(i)) return 0;
        acquire();
        return 1;
    }

    OXSHMEM_DEVICE size_t test_any() const {
        // The standard wants repeated calls to reach every variable that is ready. A context keeps no state, so the
        // clock picks where to start.
        size_t i = count ? (nanoseconds() * 0x9e3779b97f4a7c15 >> 32) % count : 0;
        for (size_t left = count; left; left--, i = i + 1 == count ? 0 : i + 1) {
            if (watches(i) && holds(i)) {
                acquire();
                return i;
            }
        }
        return no_index;
    }

    OXSHMEM_DEVICE size_t test_some(size_t *indices) const {
        size_t found = 0;
        for (size_t i = 0; i < count; i++)
            if (watches(i) && holds(i)) indices[found++] = i;
        if (found) acquire();
        return found;
    }

    // Returns the value of the first variable that met the condition.
    OXSHMEM_DEVICE T wait_one() const {
        T seen;
        until(0, [&] { return compare(seen = load_value(variables), cmp, operands[0]); });
        acquire();
        return seen;
    }

    template <class Group> OXSHMEM_DEVICE void wait_all(Group group) const {
        // Another thread of the group may have written `status` or the operands, or reset a variable.
        group.sync();
        for (size_t i = group.rank(); i < count; i += group.size())
            if (watches(i)) until(i, [&] { return holds(i); });
        if (group.rank() < count) acquire();
        group.sync();
    }

    OXSHMEM_DEVICE size_t wait_any() const {
        size_t index = no_index;
        if (!empty()) until(0, [&] { return (index = test_any()) != no_index; });
        return index;
    }

    OXSHMEM_DEVICE size_t wait_some(size_t *indices) const {
        size_t found = 0;
        if (!empty()) until(0, [&] { return (found = test_some(indices)) != 0; });
        return found;
    }
};

template <class T, class Operands>
OXSHMEM_DEVICE Watch<T, Operands> watch(Call call, const T *variables, size_t count, const int *status, int cmp,
                                        Operands operands, Scope scope) {
    check_symmetric(call, "ivar", variables, count);
    require(call,
            cmp == SHMEM_CMP_EQ || cmp == SHMEM_CMP_NE || cmp == SHMEM_CMP_GT || cmp == SHMEM_CMP_GE ||
                cmp == SHMEM_CMP_LT || cmp == SHMEM_CMP_LE,
            "cmp %d is none of the SHMEM_CMP_ constants", cmp);
    return {call, variables, count, status, cmp, operands, scope};
}

template <class T>
OXSHMEM_DEVICE Watch<T, Every<T>> watch(Call call, const T *variable, int cmp, Given<T> operand, Scope scope) {
    return watch(call, variable, 1, nullptr, cmp, Every<T>{operand}, scope);
}

} // namespace oxshmem

#endif
