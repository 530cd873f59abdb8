//! The ways in which the PEs of a test can be connected. The Rust tests and the C tests share this list.

/// One of them.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub name: &'static str,
    pub nodes: usize,
    pub env: &'static [(&'static str, &'static str)],
}

const NO_IPC: (&str, &str) = ("OXSHMEM_DISABLE_IPC", "1");
const TCP: (&str, &str) = ("OXSHMEM_NET", "tcp");
const OFI: (&str, &str) = ("OXSHMEM_NET", "ofi");
const OVER_SOCKETS: (&str, &str) = ("FI_PROVIDER", "tcp;ofi_rxm");

const ROUTES: [Route; 8] = [
    Route { name: "ipc", nodes: 1, env: &[] },
    Route { name: "tcp", nodes: 1, env: &[TCP, NO_IPC] },
    Route { name: "ipc+tcp", nodes: 2, env: &[TCP] },
    // Correct programs must pass in check mode too.
    Route { name: "check", nodes: 2, env: &[TCP, ("OXSHMEM_CHECK", "1")] },
    Route { name: "ofi", nodes: 1, env: &[OFI, OVER_SOCKETS, NO_IPC] },
    Route { name: "ipc+ofi", nodes: 2, env: &[OFI, OVER_SOCKETS] },
    Route { name: "verbs", nodes: 1, env: &[OFI, ("FI_PROVIDER", "verbs;ofi_rxm"), NO_IPC] },
    Route { name: "ipc+verbs", nodes: 2, env: &[OFI, ("FI_PROVIDER", "verbs;ofi_rxm")] },
];

/// libfabric's provider takes tens of megabytes in each PE.
const MOST_PES_OVER_LIBFABRIC: usize = 16;

/// The routes for a job of `n_pes` PEs: those that `OXSHMEM_TEST_ROUTES` names, or all that need no RDMA device.
pub fn routes(n_pes: usize) -> Vec<Route> {
    let names = std::env::var("OXSHMEM_TEST_ROUTES").unwrap_or_else(|_| "ipc,tcp,ipc+tcp,check,ofi,ipc+ofi".into());
    let named = |name: &str| ROUTES.into_iter().find(|route| route.name == name.trim());
    let mut routes: Vec<_> = names.split(',').map(|name| named(name).expect("the name of a route")).collect();
    // One PE has no route at all, and two on two nodes map nothing.
    routes.truncate(if n_pes == 1 { 1 } else { ROUTES.len() });
    routes.iter_mut().for_each(|route| route.nodes = route.nodes.min(n_pes));
    routes.dedup_by(|later, earlier| later.nodes == n_pes && later.name.strip_prefix("ipc+") == Some(earlier.name));
    routes.retain(|route| !route.env.contains(&OFI) || n_pes <= MOST_PES_OVER_LIBFABRIC && has_libfabric());
    routes
}

/// Asks the loader's cache, since each PE comes this way too, and loading libfabric takes a fifth of a second.
pub fn has_libfabric() -> bool {
    const NAME: &[u8] = b"libfabric.so.1";
    static FOUND: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        // In a cross build, the cache lists another processor's libraries.
        let found = std::env::var_os("CARGO_BUILD_TARGET").is_none()
            && std::fs::read("/etc/ld.so.cache")
                .is_ok_and(|cache| cache.split(|&byte| byte == 0).any(|name| name.ends_with(NAME)));
        if !found {
            oxshmem::testing::skip("the routes over libfabric", "libfabric1");
        }
        found
    });
    *FOUND
}
