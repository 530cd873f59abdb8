//! `OXSHMEM_TRACE` names C's routines and their arguments.

use crate::harness::{Built, LIBRARIES, ending, quick_routes};

#[test]
fn inlined_calls_are_traced_by_their_own_names_with_no_rebuild() {
    const EXPECTED: [&str; 10] = [
        "api shmem_my_pe()",
        "api shmem_long_p(dest=0x, value=-7, pe=1)",
        "copy shmem_long_p: 8 bytes at 0x on PE 1",
        "api shmem_longdouble_p(dest=0x, pe=1)",
        "copy shmem_longdouble_p: 16 bytes at 0x on PE 1",
        "api shmem_ctx_create(options=0, ctx=0x)",
        "api shmem_ctx_long_atomic_add(ctx=0x, dest=0x, value=9, pe=1)",
        "copy shmem_ctx_long_atomic_add: 8 bytes at 0x on PE 1",
        "api shmem_ctx_quiet(ctx=0x)",
        "api shmem_team_sync(team=SHMEM_TEAM_WORLD)",
    ];
    let without_addresses = |line: &str| {
        let mut parts = line.split(" (").next().unwrap().split("0x");
        let first = Vec::from_iter(parts.next().unwrap().split(' ').filter(|word| !word.is_empty()).skip(1)).join(" ");
        let first = if first.ends_with(" at") { first + " " } else { first };
        parts.fold(first, |text, part| text + "0x" + part.trim_start_matches(|c: char| c.is_ascii_hexdigit()))
    };
    for library in LIBRARIES {
        let program = Built::c(&[&["traced.c"], library].concat());
        for route in quick_routes(2) {
            let ended = ending(program.job(2, &route).env("OXSHMEM_TRACE", "api,copy"));
            let lines = ended.stderr.lines().filter_map(|line| line.strip_prefix("oxshmem: PE 0: "));
            let lines = Vec::from_iter(lines.map(without_addresses));
            assert_eq!((ended.status, lines.len()), (Some(0), EXPECTED.len() + 2), "{ended:#?}");
            assert_eq!(lines[1..=EXPECTED.len()], EXPECTED);
        }
    }
}
