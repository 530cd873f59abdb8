# shellcheck shell=bash
# How the comparisons build and start jobs, on oxshmem and on Open MPI. They source this, and then call `use_libraries`.
#
# Environment: NP (2), OMPI_BIN (/usr/bin); OXSHMEM_FLAGS, OSHMEM_FLAGS and MPI_FLAGS for the launchers;
# SOS_BIN, the commands of Sandia OpenSHMEM, built for MPICH's launcher (--enable-pmi-simple).
export LC_ALL=C OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
np=${NP:-2}

# use_libraries OXSHMEM_PREFIX: sets `ours` and `theirs` to the folders of commands, and `suffix` to that of Open MPI's
# mpicc and mpirun.
use_libraries() {
    ours=$1/bin theirs=${OMPI_BIN:-/usr/bin}
    suffix=$([[ -x $theirs/mpicc.openmpi ]] && echo .openmpi || true)
    if [[ ! -x $theirs/oshcc || ! -x $theirs/mpicc$suffix ]]; then
        echo "compare: Open MPI is not in $theirs. Install openmpi-bin and libopenmpi-dev, or set OMPI_BIN." >&2
        exit 1
    fi
}

# launch oxshmem|oshmem|mpi|sos PROGRAM [ARGUMENT...]
# shellcheck disable=SC2086 # the flags are lists of words
launch() {
    local library=$1 crowd=--use-hwthread-cpus
    shift
    # Open MPI counts cores, not hardware threads, and yields only if it has been told that there are too few.
    ((np <= $(nproc))) || crowd=--oversubscribe
    case $library in
    oxshmem) timeout 300 "$ours/oshrun" -np "$np" ${OXSHMEM_FLAGS-} "$@" ;;
    oshmem) timeout 300 "$theirs/oshrun" -np "$np" $crowd ${OSHMEM_FLAGS---mca osc ^rdma} "$@" ;;
    mpi) timeout 300 "$theirs/mpirun$suffix" -np "$np" $crowd ${MPI_FLAGS-} "$@" ;;
    sos) timeout 300 mpiexec.hydra -np "$np" -bind-to core "$@" ;;
    esac </dev/null
}

# avoid_bbr "$@": BBR's pacing slows small messages, and oxshmem avoids it. This starts the script again in a network
# namespace of its own, where the others avoid it too.
avoid_bbr() {
    [[ $(</proc/sys/net/ipv4/tcp_congestion_control) == bbr* ]] || return 0
    PATH=$PATH:/usr/sbin exec unshare --map-root-user --net sh -ec \
        'ip link set lo up; sysctl -qw net.ipv4.tcp_congestion_control=reno; exec "$@"' sh "$0" "$@"
}

# use_loopback tcp|ofi: puts every PE of later jobs on a node of its own, with that transport for oxshmem.
use_loopback() {
    # Open MPI's MPI is at its fastest over its own TCP layer. Its OSHMEM has only UCX, and uses the former for collectives.
    local over_tcp="--mca btl tcp,self --mca btl_tcp_if_include lo --mca pml ob1 --mca coll ^sm,han"
    export OXSHMEM_FLAGS="--nodes $np -x OXSHMEM_NET=$1 -x FI_PROVIDER=tcp;ofi_rxm"
    export MPI_FLAGS="$over_tcp --mca osc pt2pt"
    export OSHMEM_FLAGS="$over_tcp --mca osc ^rdma -x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo"
}
