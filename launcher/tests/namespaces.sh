#!/bin/sh
# Runs a command on the first of three hosts, 10.77.0.1 to 10.77.0.3: network namespaces on a bridge of their own.
# `namespaces.sh HOST COMMAND` is the remote shell among them. Needs no privilege, and leaves nothing behind.
set -eu
case $1 in
10.77.0.*)
    host=$1
    shift
    exec ip netns exec "$host" unshare --uts sh -c 'hostname "$0" && exec sh -c "$1"' "node${host##*.}" "$*"
    ;;
inside)
    shift
    mount -t tmpfs none /run
    ip link add name switch type bridge
    ip link set switch up
    for n in 1 2 3; do
        ip netns add "10.77.0.$n"
        ip link add name "port$n" type veth peer name eth0 netns "10.77.0.$n"
        ip link set "port$n" master switch up
        ip -n "10.77.0.$n" address add "10.77.0.$n/24" dev eth0
        ip -n "10.77.0.$n" link set lo up
        ip -n "10.77.0.$n" link set eth0 up
    done
    # No exec: the bridge lasts only while a process is in its namespace.
    ip netns exec 10.77.0.1 "$@"
    ;;
*)
    PATH=$PATH:/usr/sbin:/sbin exec unshare --map-root-user --net --mount "$0" inside "$@"
    ;;
esac
